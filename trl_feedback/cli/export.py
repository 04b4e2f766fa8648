"""Turn a run or a checkpoint into a model folder that transformers and vLLM load, and publish it if you like."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's output_dir, or one of its checkpoints")
    options.add(parser, "output", "the folder to make", required=True)
    options.add(parser, "merge", "fold an adapter into its base model", action="store_true")
    options.add(parser, "push_to_hub", "upload the folder to this repository, such as NAME/MODEL", metavar="REPOSITORY")
    options.add(parser, "public", "make a new repository public", action="store_true")


def run(args: argparse.Namespace) -> int:
    from huggingface_hub import HfApi

    from ..trainer.export import export, source_in

    api, repository, output = HfApi(), args.push_to_hub, Path(args.output)
    if repository:  # first, so that a missing login does not show only after a long merge
        repository = api.create_repo(repository, private=not args.public, exist_ok=True).repo_id
    else:
        options.refuse(args, ["public"], "without --push_to_hub")
    files = export(Path(args.run), output, args.merge, repository)
    print(f"Exported {source_in(Path(args.run))} to {output}. {'Uploading' if repository else 'An upload would hold'}:")
    options.print_table([[name, f"{(output / name).stat().st_size:,} bytes"] for name in files], labels=1)
    if repository:
        earlier = ["adapter_*", "model*.safetensors*", "pytorch_model*"]  # which loaders could take in place of these
        api.upload_folder(repo_id=repository, folder_path=output, allow_patterns=files, delete_patterns=earlier)
        print(f"Uploaded to {repository}")
    return 0
