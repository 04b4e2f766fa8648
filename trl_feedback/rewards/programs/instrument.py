"""Compiles tests so that a failed assertion can say which values it saw. Compiling runs nothing."""

import ast
import types

_LEAVES = (ast.Constant, ast.Name, ast.expr_context)


def compile_tests(statements: list[ast.stmt], solution_names: set[str], asks_types: bool) -> types.CodeType:
    """Compile tests with calls that note each assertion's values.

    The statements are changed in place. The test process supplies what they then call. Unless `asks_types`, they
    never mention `type` or `__class__`.
    """
    _instrument(statements, solution_names)
    if asks_types and "type" not in solution_names:
        for statement in statements:
            _AskingTypes().visit(statement)
    try:
        return compile(ast.Module(statements, []), "tests", "exec", dont_inherit=True)
    except SyntaxError as error:
        raise ValueError(f"a test is not valid Python: {error.msg}") from error


class _AskingTypes(ast.NodeTransformer):
    """Rewrites `type(x)` and `x.__class__`, which would name the stand-in for a solution's object, not its class."""

    def visit(self, node: ast.AST) -> ast.AST:
        return node if isinstance(node, _LEAVES) else super().visit(node)  # most of a test is these

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match self.generic_visit(node):
            case ast.Call(ast.Name("type") as function, [_], []):
                function.id = "__type__"
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr != "__class__" or not isinstance(node.ctx, ast.Load):
            return node
        function = ast.copy_location(ast.Name("__class_of__", ast.Load()), node)
        return ast.copy_location(ast.Call(function, [node.value], []), node)


def _instrument(nodes: list[ast.stmt], solution_names: set[str]) -> None:
    for node in nodes:
        if isinstance(node, ast.Assert):
            _note_operands(node, solution_names)
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            _instrument(getattr(node, block, []), solution_names)


def _note_operands(node: ast.Assert, solution_names: set[str]) -> None:
    """Make an assertion record the values that it is about."""

    def noted(label: str, value: ast.expr, first: bool) -> ast.expr:
        call = ast.Call(ast.Name("__note__", ast.Load()), [ast.Constant(label), value, ast.Constant(first)], [])
        for new in (call, call.func, call.args[0], call.args[2]):
            ast.copy_location(new, value)
        return call

    def calls_solution(side: ast.expr) -> bool:
        return any(isinstance(part, ast.Name) and part.id in solution_names for part in ast.walk(side))

    test = node.test
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.Is):
        left, right = test.left, test.comparators[0]
        labels = (
            ("Expected", "Actual") if calls_solution(right) and not calls_solution(left) else ("Actual", "Expected")
        )
        test.left, test.comparators[0] = noted(labels[0], left, True), noted(labels[1], right, False)
    elif isinstance(test, ast.Compare):
        test.left = noted("Left side", test.left, True)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test.operand = noted("Expected a false value, but got", test.operand, True)
    else:
        node.test = noted("Expected a true value, but got", test, True)
