// Moves and allocates known numbers of bytes in ways that are easy to miscount: tallies SCENE.
// build: $CXX -O2 -g $SRC -o $OUT -ldl
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <fcntl.h>
#include <new>
#include <string>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))

static void *volatile kept;
static char bytes[5000];

static void must(bool is_so) {
    if (!is_so) abort();
}

static int create(const char *name) { return open(name, O_CREAT | O_RDWR, 0644); }

static void copy_in_kernel() {
    int source = create("source"), ends[2];
    must(write(source, bytes, 5000) == 5000 && !lseek(source, 0, SEEK_SET) && !pipe(ends));
    must(sendfile(create("sent"), source, nullptr, 3000) == 3000);
    must(splice(source, nullptr, ends[1], nullptr, 2000, 0) == 2000);
    must(splice(ends[0], nullptr, create("spliced"), nullptr, 2000, 0) == 2000);
}

// The parent gives the descriptor's number to another file, mostly before the child has run.
static void fork_and_close() {
    for (int i = 0; i < 100; i++) {
        int file = create("for_child");
        if (!fork()) _exit(write(file, bytes, 1) != 1);
        close(file);
        file = create("for_parent");
        wait(nullptr), close(file);
    }
}

// A copy of stderr gets the closed descriptor's number, by a call that jtrace does not follow.
static void write_and_close(const char *name, int (*close_file)(int)) {
    int file = create(name);
    if (write(file, bytes, 3) != 3) abort();
    if (close_file(file)) return (void)puts("absent");
    if (syscall(SYS_dup, STDERR_FILENO) != file || write(file, "\n", 1) != 1) abort();
}

static void close_in_rare_ways() {
    enum { CLOSE_RANGE = 436, UNSHARE = 2 };
    write_and_close("raw", [](int file) { return (int)syscall(SYS_close, file); });
    write_and_close("raw_range", [](int file) { return (int)syscall(CLOSE_RANGE, file, file, 0); });
    write_and_close("unshared", [](int file) {
        auto close_range = (int (*)(int, int, int))dlvsym(RTLD_DEFAULT, "close_range", "GLIBC_2.34");
        return close_range ? close_range(file, file, UNSHARE) : -1;
    });
}

static void write_to_memory() {
    char *text;
    size_t length;
    for (FILE *stream : {open_memstream(&text, &length), fmemopen(bytes, sizeof bytes, "w")}) {
        for (int i = 0; i < 100; i++) fprintf(stream, "%d\n", i), fwrite("abc", 1, 3, stream);
        fclose(stream);
    }
}

// Recording is to begin during the wait.
static void prepare_then_write() {
    must(!mkdir("inner", 0755) && !chdir("inner"));
    int early = create("early");
    must(dup2(early, 40) == 40 && !close(early));
    sleep(2);
    must(write(40, bytes, 7) == 7 && write(create("late"), bytes, 9) == 9);
}

NOINLINE void allocate_often() { delete[] static_cast<char *>(kept = new char[24]); }
NOINLINE void allocate_seldom() { delete static_cast<long *>(kept = new long); }

static void allocate() {
    try {
        volatile size_t too_much = size_t(1) << 60;
        kept = operator new(too_much);
    } catch (const std::bad_alloc &) {
    }
    for (int i = 0; i < 30000; i++) {
        allocate_often();
        if (i % 100 == 0) allocate_seldom();
    }
}

// It is new in glibc 2.39.
static int spawn_by_descriptor() {
    using Spawn = int(int *, const char *, void *, void *, char *const *, char *const *);
    // By its version, as a program that was linked against that glibc asks for it.
    void *found = dlsym(RTLD_DEFAULT, "pidfd_spawn") ? dlvsym(RTLD_DEFAULT, "pidfd_spawn", "GLIBC_2.39") : nullptr;
    auto spawn = reinterpret_cast<Spawn *>(found);
    char name[] = "tallies", scene[] = "copy", *arguments[] = {name, scene, nullptr}, *no_variables[] = {nullptr};
    int descriptor, status;
    if (!spawn || spawn(&descriptor, "./tallies", nullptr, nullptr, arguments, no_variables)) return puts("absent"), 0;
    return wait(&status) < 0 || status;
}

int main(int, char **argv) {
    std::string scene = argv[1];
    if (scene == "copy") copy_in_kernel();
    else if (scene == "fork") fork_and_close();
    else if (scene == "close") close_in_rare_ways();
    else if (scene == "memory") write_to_memory();
    else if (scene == "prepare") prepare_then_write();
    else if (scene == "allocate") allocate();
    else if (scene == "spawn") return spawn_by_descriptor();
    else return 2;
}
