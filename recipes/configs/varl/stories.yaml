# VARL on stories, measured by win rate and by the features' entropy and distance. Hardware settings are in recipes/accelerate.
# Sources: [third party] others' notes on the paper, [ours] our own choice.
model_name_or_path: meta-llama/Llama-3.1-8B-Instruct  # [third party]
dataset_name: euclaise/writingprompts  # [third party] names WritingPrompts; this copy is [ours]
max_tasks: 10000  # [ours]
judge_model: Qwen/Qwen2.5-3B-Instruct  # [ours]; add judge_base_url to call it at an endpoint
output_dir: outputs/varl-stories

scale_rewards: none  # [third party]
discriminator_warmup_steps: 20  # [third party]
discriminator_accuracy_threshold: 0.8  # [third party]

# All that follows is [ours].
discriminator: Qwen/Qwen2.5-0.5B-Instruct
learning_rate: 1.0e-6
lr_scheduler_type: constant
max_steps: 300
num_generations: 8
per_device_train_batch_size: 4
gradient_accumulation_steps: 4
max_completion_length: 1024
max_context_length: 3072

use_vllm: true
vllm_mode: colocate
vllm_max_model_length: 4096

logging_steps: 1
save_steps: 50
save_total_limit: 2
report_to: none
