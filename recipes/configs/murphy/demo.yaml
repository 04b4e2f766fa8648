# The settings of `recipes/murphy.py` with its own tasks and reward: a few minutes on two CPU cores. All values are ours.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: tiny-repairs
output_dir: outputs/murphy

max_completion_length: 32
temperature: 0.4
max_feedback_length: 32
feedback_template: "{feedback}\n\nFix the code."
test_timeout: 2

per_device_train_batch_size: 16
max_steps: 6
activation_checkpointing: false

logging_steps: 1
save_strategy: "no"
report_to: none
