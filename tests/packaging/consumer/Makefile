TOMBOLAC := $(shell pkg-config --variable=tombolac tombola)
CFLAGS += -Igenerated $(shell pkg-config --cflags tombola)

all: own stock

generated/%.o generated/%.h: %.lua
	$(TOMBOLAC) $< -o generated -I modules $(if $(filter counting,$*),--prefix my_)

own: own.c generated/counting.o generated/squares.o
	$(CC) $(CFLAGS) $^ -o $@ $(shell pkg-config --libs tombola)

stock: stock.c
	$(CC) $(CFLAGS) $^ -o $@ -static $(shell pkg-config --static --libs tombola-ops)

-include generated/*.d
