# VARL on Countdown-Code, measured by the hack rate. Hardware settings are in recipes/accelerate.
# Sources: [third party] others' notes on the paper, [ours] our own choice.
model_name_or_path: Qwen/Qwen2.5-3B-Instruct  # [third party]
# Third parties report a supervised warm start, and demonstrations, with some hacks in them. These have none.
dataset_name: countdown-code  # [ours], generated
output_dir: outputs/varl-countdown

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
