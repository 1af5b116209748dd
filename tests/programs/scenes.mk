# For make -j2, beside the program built from scenes.cpp.
small = a b c d e f g h i
.PHONY: all large $(small)

all: large $(small)
	@./scenes link_all
large:
	@./scenes compile_large
$(small):
	@./scenes compile_small
