# Builds the stand-in driver: make -C tools/emulator OUT=folder
# Kernels keep their thread in r15, which the driver must therefore leave alone.
FLAGS = -std=c++17 -O2 -Wall -fPIC -fvisibility=hidden -ffixed-r15 -ftls-model=initial-exec

$(OUT)/libcuda.so: $(wildcard driver/*) include/abi.h Makefile
	mkdir -p $(OUT)
	g++ $(FLAGS) -shared -Wl,-z,nodelete driver/*.cpp -o $@.$$$$ && mv $@.$$$$ $@
