# libingot-mpi.so, which the program loads when a launcher starts several of it. MPI=0 leaves it out.

MPICC ?= mpicc
MPI ?= $(if $(shell command -v $(MPICC)),1,0)

ifeq ($(MPI),1)
PLUGINS += $(BUILD)/libingot-mpi.so
MPI_INCLUDES = $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(MPICC) -show)))

$(BUILD)/libingot-mpi.so: base/mpi/library.c base/ranks.h $(BUILD)/c-settings
	$(Q)echo "compile $<"
	$(Q)$(MPICC) -std=c11 -I. -O2 -Wall -Wextra $(WERROR) -fPIC -shared $< -o $@
endif
