# The settings of `recipes/varl.py` with its own tasks and reward: a few minutes on two CPU cores. All values are ours.
# The bugs and the demonstrations in tiny-bugs are generated, not human.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: tiny-bugs
output_dir: outputs/varl

discriminator_warmup_steps: 2
discriminator_learning_rate: 1.0e-4
discriminator_batch_size: 8
discriminator_max_length: 96

num_generations: 4
max_completion_length: 48
temperature: 0.8
test_timeout: 2

per_device_train_batch_size: 20
max_steps: 8
learning_rate: 1.0e-5
activation_checkpointing: false

logging_steps: 1
save_strategy: "no"
report_to: none
