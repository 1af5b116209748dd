// Runs code that it has copied to memory. Its perf map is written `early`, `late` or `never`.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
static const unsigned char COUNT_DOWN[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#else
static const unsigned COUNT_DOWN[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#endif

static void write_map(char *code) {
    char path[32];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 20 JS:*draw /app/ui.js:7:3\nno numbers\n%p 0x20 int app.Model.update(int)", (long)code, code + 64);
    fclose(map);
    puts(path);
}

int main(int argc, char **argv) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, COUNT_DOWN, sizeof COUNT_DOWN);
    memcpy(code + 64, COUNT_DOWN, sizeof COUNT_DOWN);
    __builtin___clear_cache(code, code + 128);
    if (!strcmp(argv[1], "early")) write_map(code);
    while (clock() < CLOCKS_PER_SEC / 4) ((void (*)(long))code)(1000000);
    while (clock() < CLOCKS_PER_SEC / 2) ((void (*)(long))(code + 64))(1000000);
    if (!strcmp(argv[1], "late")) write_map(code);
}
