# MulFeRL on Qwen2.5-7B with OpenR1-Math, for 8 GPUs. Hardware settings are in recipes/accelerate.
# Sources: [paper] summaries of the paper, [code] its public code, [third party] others' notes, [ours] our own choice.
model_name_or_path: Qwen/Qwen2.5-7B  # [paper]
dataset_name: openr1-math  # [third party]
max_tasks: 4000  # [third party] gives the count; taking the first rows is [ours]
output_dir: outputs/mulferl-qwen2.5-7b

max_turns: 3  # [code]
num_generations: 8  # [code]
learning_rate: 1.0e-6  # [code]
beta: 0.001  # [code]
epsilon: 0.2  # [code]
temperature: 1.0  # [code]
max_completion_length: 8192  # [code]
max_feedback_length: 1024  # [code]
num_train_epochs: 5  # [code]
per_device_train_batch_size: 2
gradient_accumulation_steps: 8  # 16 prompts a step on 8 GPUs [code]

# All that follows is [ours]. The public code asks GPT-4o, which you get with --feedback_source endpoint
# --feedback_model gpt-4o. It sets fco_weight 0.01 and fco_temperature 0.005; see docs/mulferl.md.
feedback_source: policy
# This base model ships a ChatML template. Using it gives the tasks, the critic and later evaluations one form of prompt,
# and all of them stop at both <|im_end|> and <|endoftext|>.
slot_prompt: chat
lr_scheduler_type: constant
max_context_length: 4096
max_tokens_per_pass: 24576

use_vllm: true
vllm_mode: colocate
vllm_max_model_length: 12288
vllm_gpu_memory_utilization: 0.4

logging_steps: 1
save_steps: 50
save_total_limit: 2
report_to: none
