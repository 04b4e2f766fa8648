# MURPHY with 4-bit QLoRA on one GPU of 24 GB that has bfloat16, with colocated vLLM. All values are ours.
# It holds 17.5 GB for the whole run, by the trainer's own check. The rest is for activations.
model_name_or_path: Qwen/Qwen3-4B
dataset_name: mbpp
output_dir: outputs/murphy-qlora-24gb

use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: all-linear
dtype: bfloat16
load_in_4bit: true

learning_rate: 1.0e-5
lr_scheduler_type: constant
num_train_epochs: 3
per_device_train_batch_size: 4
gradient_accumulation_steps: 8
max_completion_length: 512
max_context_length: 1536
max_feedback_length: 256
max_tokens_per_pass: 8192
chat_template_kwargs:
  enable_thinking: false

use_vllm: true
vllm_mode: colocate
vllm_max_model_length: 2048
vllm_gpu_memory_utilization: 0.6

logging_steps: 1
save_steps: 10
save_total_limit: 2
report_to: none
