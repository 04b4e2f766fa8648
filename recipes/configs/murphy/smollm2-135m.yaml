# A longer run of the demo's model: about a quarter of an hour on one CPU core. All values are ours.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: tiny-python
output_dir: outputs/murphy-135m

max_completion_length: 48
temperature: 0.8
max_feedback_length: 64
feedback_template: "{feedback}\n\nWrite a correct version of the Python function."
test_timeout: 2

per_device_train_batch_size: 16
max_tokens_per_pass: 600
max_steps: 24
learning_rate: 2.0e-5
activation_checkpointing: false

logging_steps: 1
save_strategy: "no"
report_to: none
