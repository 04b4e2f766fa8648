# The settings of `recipes/noise_corrected.py` with its own tasks and reward: a few minutes on two CPU cores.
# All values are ours. The verifier is CodeReward, flipped at these rates, which the trainer is told.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: tiny-repairs
output_dir: outputs/noise_corrected

flip_false_positive_rate: 0.3
flip_false_negative_rate: 0.1
false_positive_rate: 0.3
false_negative_rate: 0.1

num_generations: 4
max_completion_length: 24
temperature: 0.7
test_timeout: 2

per_device_train_batch_size: 24
max_steps: 6
learning_rate: 1.0e-5
activation_checkpointing: false

logging_steps: 1
save_strategy: "no"
report_to: none
