"""`python -m trl_feedback` is the `trl-feedback` command, in the form that `accelerate launch -m` takes."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
