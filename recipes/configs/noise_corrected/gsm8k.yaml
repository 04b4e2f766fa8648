# Noise-corrected GRPO on GSM8K with a reward model. Hardware settings are in recipes/accelerate.
# Sources: [paper] summaries of the paper, [ours] our own choice.
model_name_or_path: meta-llama/Llama-3.2-1B-Instruct  # [paper] names Llama-3.2-1B; this checkpoint is [ours]
reward_model: nvidia/AceMath-7B-RM  # [paper]
calibration_tasks: 750  # [ours]; their gold answers are corrupted, as in the [paper]
dataset_name: gsm8k  # [paper]
output_dir: outputs/noise_corrected-gsm8k

# All that follows is [ours].
beta: 0.01
learning_rate: 1.0e-6
lr_scheduler_type: constant
num_train_epochs: 1
num_generations: 8
per_device_train_batch_size: 8
gradient_accumulation_steps: 4
max_completion_length: 1024
max_context_length: 2048

use_vllm: true
vllm_mode: colocate
vllm_max_model_length: 3072

logging_steps: 1
save_steps: 50
save_total_limit: 2
report_to: none
