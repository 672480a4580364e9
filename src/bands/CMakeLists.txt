subband_add_sources(HOST band_stack.cpp gather.cpp stack_decode.cpp DISPATCH gather_driver.cpp CUDA gather.cu)
