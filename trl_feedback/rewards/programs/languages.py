"""Recognises tasks in other languages than Python, which `CodeReward` cannot grade."""

import re

_NAMES = {
    "C": "c",
    "C++": "c++ cpp cxx",
    "C#": "c# cs csharp",
    "Go": "go golang",
    "Java": "java",
    "JavaScript": "javascript js node",
    "TypeScript": "typescript ts",
    "Rust": "rust rs",
    "Ruby": "ruby rb",
    **{name: name.lower() for name in "Kotlin Swift Scala PHP Perl Lua Haskell Julia OCaml Dart".split()},
}
LANGUAGES = {alias: name for name, aliases in _NAMES.items() for alias in aliases.split()}
COLUMNS = ("language", "lang", "programming_language")
_SIGNS = {
    "C or C++": r"^#include\b|\bstd::|^using namespace\b|^public:|\bint main\(",
    "Java or C#": r"\bpublic (?:static|class|int|void)\b|^import java\b|^using System\b",
    "JavaScript": r"\bconsole\.(?:assert|log)\(|\bassert\.\w+\(|^(?:const|let|var) \w+ =|^function \w+\(|===",
    "Rust": r"\bassert_eq!|^(?:pub )?fn \w+",
    "Go": r"^func \w+\(|^package \w+$",
}
_ASKED = re.compile(r"(?<![\w+#])(?:C\+\+|C#|Golang|Go|C|Java|JavaScript|TypeScript|[A-Z][A-Za-z]{2,6})(?![\w+#])")


def only_python(language: str) -> str:
    return f"the task is in {language}, and CodeReward runs only Python. Grade it with CommandReward"


def language_of(source: str) -> str | None:
    """Guess the language of source that is not valid Python."""
    return next((name for name, signs in _SIGNS.items() if re.search(signs, source, re.MULTILINE)), None)


def asks_for(question: str, language: str) -> bool:
    named = {LANGUAGES.get(word.lower()) for word in _ASKED.findall(question) + re.findall(r"```([\w+#]+)", question)}
    return language in named and "python" not in question.lower()
