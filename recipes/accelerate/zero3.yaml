# Eight GPUs in one machine, with the weights sharded too. For another count, pass --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true
  gradient_accumulation_steps: auto
  gradient_clipping: auto
mixed_precision: bf16
num_machines: 1
num_processes: 8
