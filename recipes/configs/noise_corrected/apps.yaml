# Noise-corrected GRPO on APPS with a flipped verifier. Hardware settings are in recipes/accelerate.
# Sources: [paper] summaries of the paper, [ours] our own choice.
model_name_or_path: Qwen/Qwen3-0.6B  # [paper]
dataset_name: apps  # [paper]
flip_false_positive_rate: 0.53  # about the [paper]'s rate; making it by flips is [ours]
false_positive_rate: 0.53  # what the trainer is told; 0 gives the uncorrected baseline
chat_template_kwargs:  # [ours]
  enable_thinking: false
output_dir: outputs/noise_corrected-apps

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
