import subprocess
import sys


def test_help_does_not_import_torch():
    code = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    code += "from trl_feedback.cli import main; main(['--help'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "calibrate" in result.stdout and result.stdout.endswith("False\n")
