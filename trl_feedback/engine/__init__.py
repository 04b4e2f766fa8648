"""Only for `training_args.bin`, a pickle that may name a config class under this package."""
