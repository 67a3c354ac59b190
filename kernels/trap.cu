// Provokes a sticky error. Only builds with the `fault-injection` feature have it.
#include "common.cuh"

KERNEL trap() { __trap(); }
