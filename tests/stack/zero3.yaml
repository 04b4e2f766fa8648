compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  deepspeed_config_file: tests/stack/zero3.json
  zero3_init_flag: true
main_process_ip: 127.0.0.1
num_machines: 1
num_processes: 2
