# ZeRO-3 on two machines of eight GPUs. Launch on each, with --machine_rank, --main_process_ip and --main_process_port.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true
  gradient_accumulation_steps: auto
  gradient_clipping: auto
mixed_precision: bf16
num_machines: 2
num_processes: 16
rdzv_backend: static
same_network: true
