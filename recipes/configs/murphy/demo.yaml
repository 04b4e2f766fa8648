# The settings of `recipes/murphy.py` when no config names a model: a few minutes on two CPU cores. All values are ours.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: tiny-python
output_dir: outputs/murphy

max_turns: 2
num_generations: 4
num_retries: 3
max_completion_length: 44
temperature: 0.7
max_feedback_length: 48
feedback_template: "{feedback}\n\nWrite a correct version of the Python function."
test_timeout: 2

per_device_train_batch_size: 8
max_steps: 5
learning_rate: 1.0e-5
activation_checkpointing: false

logging_steps: 1
save_strategy: "no"
report_to: none
