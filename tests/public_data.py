"""Fetches the public datasets that some tests read. They are other people's work, and stay outside the checkout."""

import gzip
import hashlib
import json
import os
from itertools import islice
from pathlib import Path
from urllib.request import urlopen

FOLDER = Path(os.environ.get("TRL_FEEDBACK_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
HOSTS = {"github": "https://raw.githubusercontent.com", "hub": "https://huggingface.co/datasets"}
CREDITS = {  # by folder: the authors, and the licence
    "humaneval": ("Chen et al. 2021, OpenAI", "MIT"),
    "mbpp": ("Austin et al. 2021, Google Research", "CC BY 4.0"),
    "humanevalfix": ("Muennighoff et al. 2023, BigCode", "MIT"),
    "kodcode": ("Xu et al. 2025", "CC BY-NC 4.0"),
    "apps": ("Hendrycks et al. 2021, as copied in Salesforce's CodeRL", "MIT"),
    "livecodebench": ("Jain et al. 2024, from Codeforces", 'Creative Commons ("cc" on its card)'),
    "gsm8k": ("Cobbe et al. 2021, OpenAI", "MIT"),
    "math500": ("Hendrycks et al. 2021, as split in OpenAI's PRM800K", "MIT"),
}
_GSM8K = "{github}/openai/grade-school-math/3101c7d/grade_school_math/data"
LINES = {  # each file's source, and how many of its lines to keep
    "humaneval/HumanEval.jsonl": ("{github}/openai/human-eval/6d43fb9/data/HumanEval.jsonl.gz", None),
    "mbpp/mbpp.jsonl": ("{github}/google-research/google-research/master/mbpp/mbpp.jsonl", None),
    "humanevalfix/humanevalpack_python.jsonl": (
        "{github}/bigcode-project/octopack/e17a8f6/evaluation/create/humaneval-x/data/python/data/humanevalpack.jsonl",
        None,
    ),
    "livecodebench/one_row.jsonl": ("{hub}/livecodebench/code_generation_lite/resolve/main/test.jsonl", 1),
    "gsm8k/test.jsonl": (f"{_GSM8K}/test.jsonl", None),
    "gsm8k/train_first1000.jsonl": (f"{_GSM8K}/train.jsonl", 1000),
    "gsm8k/labelled_solutions_first400.jsonl": (f"{_GSM8K}/example_model_solutions.jsonl", 400),
    "math500/test.jsonl": ("{github}/jincan333/MAS-TTS/ae8f961/data/math500/test.jsonl", None),
}
APPS = "{github}/salesforce/CodeRL/ec3c526/data/APPS/train/{id:04}/{file}"
KODCODE = [
    f"{{github}}/KodCode-AI/kodcode/1d3515b/demo/KodCode_{name}.json"
    for name in ("algorithm_100_1741212598", "leetcode_100_1741214688")
]
_KODCODE_ROWS = """208bb3 383599 91e7bb e5acc9 d81aae 64c8b1 b86ec4 806a17 c6cb0a cbcf34 5d1070 39e09b 5181db fbd879
    e83f46 fffec9 5c918e 1a8c17 55e025 a23d2c b3aafd 157755 adc86d f174c9 1b23a5 a0904f 4c77fb 5c7da7 98c61f 2939d2"""


def lines(url, count=None):
    with urlopen(url, timeout=60) as response:
        return b"".join(islice(gzip.open(response) if url.endswith(".gz") else response, count)).decode()


def apps(hosts):
    for number in (1, 111, 2287, 2404, 4184):
        files = {"question": "question.txt", "solutions": "solutions.json", "input_output": "input_output.json"}
        files |= {"metadata": "metadata.json"} | ({"starter_code": "starter_code.py"} if number > 2400 else {})
        row = {name: lines(APPS.format(id=number, file=file, **hosts)) for name, file in files.items()}
        yield {"problem_id": number, "starter_code": ""} | json.loads(row.pop("metadata")) | row


def kodcode(hosts):
    """The rows whose questions have the listed digests, under the column names that the set has on the Hub."""
    rows = (row for url in KODCODE for row in json.loads(lines(url.format(**hosts))))
    by_digest = {hashlib.sha256(row["question"].encode()).hexdigest()[:6]: row for row in rows}
    for row in map(by_digest.__getitem__, _KODCODE_ROWS.split()):
        yield {"question": row["question"], "solution": row["solution"], "test": row["test_code"]}


def fetch(folder=FOLDER, hosts=HOSTS):
    """Files that are there already are kept. Nothing is written until all the others have arrived."""
    built = {"apps/train_sample.jsonl": apps, "kodcode/sample.jsonl": kodcode}
    texts = {}
    for name in (name for name in (*LINES, *built) if not (folder / name).exists()):
        if name in built:
            texts[name] = "".join(json.dumps(row) + "\n" for row in built[name](hosts))
        else:
            texts[name] = lines(LINES[name][0].format(**hosts), LINES[name][1])
    credits = "".join(f"{name}: {authors}. Licence: {licence}.\n" for name, (authors, licence) in CREDITS.items())
    for name, text in (texts | {"LICENCES.txt": credits}).items() if texts else ():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    print(f"{credits}The datasets are in {folder}")


if __name__ == "__main__":
    fetch()
