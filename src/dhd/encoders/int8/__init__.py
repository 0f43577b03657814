"""Running a frame encoder's linear layers in int8 on an x86 CPU, through OpenVINO."""
