# Eight GPUs in one machine, with gradients and optimizer state sharded. For another count, pass --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  gradient_accumulation_steps: auto
  gradient_clipping: auto
mixed_precision: bf16
num_machines: 1
num_processes: 8
