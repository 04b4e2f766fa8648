# MURPHY on Qwen3-4B with KodCode. Hardware settings are in recipes/accelerate.
# Sources: [paper] summaries of the paper, [third party] others' notes on it, [ours] our own choice.
model_name_or_path: Qwen/Qwen3-4B  # [paper]
dataset_name: kodcode  # [third party]
max_tasks: 1000  # [third party] gives the count; taking the first rows is [ours]
output_dir: outputs/murphy-qwen3-4b

max_turns: 2  # [third party]
num_generations: 8  # [third party]
credit: mars  # [paper]
expansion_budget: null  # [paper]: every failure is retried
pruning: none  # [paper] also reports inter and intra; its budget is unknown
quote_tests: all  # [ours]: the paper's feedback has the failing cases, and no summary says that any is withheld

# All that follows is [ours]: the paper's learning rate, KL weight and batch size are unknown.
learning_rate: 1.0e-6
lr_scheduler_type: constant
beta: 0.0
num_train_epochs: 1
per_device_train_batch_size: 4
gradient_accumulation_steps: 4
max_completion_length: 1024
max_context_length: 4096
max_feedback_length: 512
max_tokens_per_pass: 16384
chat_template_kwargs:
  enable_thinking: false

use_vllm: true
vllm_mode: colocate
vllm_max_model_length: 5120
vllm_gpu_memory_utilization: 0.4

logging_steps: 1
save_steps: 10
save_total_limit: 2
report_to: none
