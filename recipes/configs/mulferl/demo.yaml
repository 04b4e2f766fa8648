# The settings of `recipes/mulferl.py` with its own tasks and reward: a few minutes on two CPU cores. All values are ours.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: tiny-repairs
output_dir: outputs/mulferl

max_turns: 2
num_generations: 4
max_completion_length: 28
max_feedback_length: 32
# A model this small never closes the thinking that the slot opens, so its feedback goes in the prompt.
feedback_placement: prompt
slot_prompt: none
temperature: 0.7
test_timeout: 2

per_device_train_batch_size: 24
max_steps: 3
learning_rate: 1.0e-5
activation_checkpointing: false

logging_steps: 1
save_strategy: "no"
report_to: none
