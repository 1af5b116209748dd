// Programs whose costliest function is often not the one to fix, each with another means of waiting.
//
//   scenes SCENE             runs one
//   FREE=name scenes SCENE   runs it with that function taking no time, which gives the true saving
//
// Only `crowded` needs more than two processors.
#include <arpa/inet.h>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <linux/futex.h>
#include <map>
#include <mutex>
#include <poll.h>
#include <semaphore.h>
#include <string>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static const char *const made_free = getenv("FREE") ? getenv("FREE") : "";

static inline __attribute__((always_inline)) double cpu_ms() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

#define KEPT extern "C" __attribute__((noinline, noclone))
#define COMPUTES(name, ms)                                       \
    KEPT void name() {                                           \
        if (!strcmp(made_free, #name)) return;                   \
        for (double end = cpu_ms() + (ms); cpu_ms() < end;)      \
            for (volatile int turn = 0; turn < 20000; turn = turn + 1) {} \
    }
#define SLEEPS(name, ms)                                   \
    KEPT void name() {                                     \
        if (strcmp(made_free, #name)) usleep((ms) * 1000); \
        asm volatile("");                                  \
    }
#define REPEAT(times) for (int round = 0; round < (times); round++)

static void check(bool is_good) {
    if (!is_good) perror("scenes"), exit(1);
}

static void send_byte(int fd) { check(write(fd, "x", 1) == 1); }

static bool receive_byte(int fd) {
    char byte;
    return read(fd, &byte, 1) == 1;
}

template <class Work> static void in_child(Work work) {
    if (fork() == 0) work(), exit(0);
}

static void reap_all() {
    while (wait(nullptr) > 0) {}
}

// A bounded buffer between each two stages. The middle one sets the pace, and then the first.
SLEEPS(capture, 4)
SLEEPS(infer, 8)
COMPUTES(draw, 2)
struct Buffer {
    sem_t items, slots;
    explicit Buffer(bool is_shared) { sem_init(&items, is_shared, 0), sem_init(&slots, is_shared, 3); }
    __attribute__((noinline)) void put() { sem_wait(&slots), sem_post(&items); }
    __attribute__((noinline)) void take() { sem_wait(&items), sem_post(&slots); }
};
static void semaphores() {
    Buffer frames(false), boxes(false);
    std::thread camera([&] { REPEAT(120) capture(), frames.put(); });
    std::thread network([&] { REPEAT(120) frames.take(), infer(), boxes.put(); });
    REPEAT(120) boxes.take(), draw();
    camera.detach(), network.join();
}

// The same in three processes.
static void shared_memory() {
    void *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    Buffer *frames = new (page) Buffer(true), *boxes = new (frames + 1) Buffer(true);
    in_child([&] { REPEAT(120) capture(), frames->put(); });
    in_child([&] { REPEAT(120) frames->take(), infer(), boxes->put(); });
    REPEAT(120) boxes->take(), draw();
    reap_all();
}

// The parts of `scenes source | scenes middle | scenes sink`. A pipe holds four blocks.
COMPUTES(generate, 3)
SLEEPS(look_up, 7)
COMPUTES(render, 4)
static char block[16384];
static void source() { REPEAT(140) generate(), check(write(1, block, sizeof block) > 0); }
static void middle() {
    while (fread(block, sizeof block, 1, stdin)) look_up(), fwrite(block, sizeof block, 1, stdout), fflush(stdout);
}
static void sink() {
    for (size_t bytes = 0, got; (got = read(0, block, sizeof block - bytes)) > 0;)
        if (!(bytes = (bytes + got) % sizeof block)) render();
}

// The server tidies up while the client prepares its next request.
COMPUTES(compose, 3)
COMPUTES(answer, 5)
COMPUTES(tidy_up, 2)
KEPT void serve(int socket) {
    int events = epoll_create1(0);
    epoll_event event = {EPOLLIN, {}};
    epoll_ctl(events, EPOLL_CTL_ADD, socket, &event);
    while (epoll_wait(events, &event, 1, -1) == 1 && receive_byte(socket)) answer(), send_byte(socket), tidy_up();
}
KEPT void ask(int socket) {
    REPEAT(120) compose(), send_byte(socket), receive_byte(socket);
    close(socket);
}
static void socket_pair() {
    int ends[2];
    check(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    in_child([&] { close(ends[0]), serve(ends[1]); });
    close(ends[1]), ask(ends[0]), reap_all();
}
static void loopback() {
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    check(!bind(listener, (sockaddr *)&address, length) && !listen(listener, 1));
    getsockname(listener, (sockaddr *)&address, &length);
    std::thread server([&] { serve(accept(listener, nullptr, nullptr)); });
    check(!connect(client, (sockaddr *)&address, length));
    ask(client), server.join();
}

// Each request has a connection of its own, on which the server speaks first.
KEPT void greet(int listener) {
    REPEAT(120) {
        int visitor = accept(listener, nullptr, nullptr);
        answer(), send_byte(visitor), close(visitor);
    }
}
KEPT void visit(const sockaddr_un &address) {
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    check(!connect(server, (const sockaddr *)&address, sizeof address) && receive_byte(server));
    close(server);
}
static void visits() {
    const sockaddr_un address = {AF_UNIX, "door"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(address.sun_path);
    check(!bind(listener, (const sockaddr *)&address, sizeof address) && !listen(listener, 1));
    in_child([&] { greet(listener); });
    REPEAT(120) compose(), visit(address);
    reap_all(), unlink(address.sun_path);
}

// The event loop has time to spare.
SLEEPS(fetch_tile, 8)
COMPUTES(blend, 5)
static void event_loop() {
    int ready = eventfd(0, 0);
    std::thread loader([&] { REPEAT(120) fetch_tile(), eventfd_write(ready, 1); });
    pollfd watched = {ready, POLLIN, 0};
    for (eventfd_t done = 0, tiles; done < 120; done += tiles) {
        poll(&watched, 1, -1), eventfd_read(ready, &tiles);
        REPEAT(int(tiles)) blend();
    }
    loader.join();
}

// Three things go on at once, and then one.
SLEEPS(query, 14)
COMPUTES(parse, 10)
COMPUTES(lay_out, 4)
COMPUTES(combine, 8)
static void futures() {
    REPEAT(45) {
        auto rows = std::async(std::launch::async, query), tree = std::async(std::launch::async, parse);
        lay_out(), rows.get(), tree.get(), combine();
    }
}

// Only the last worker to finish says so.
static void pool() {
    std::mutex mutex;
    std::condition_variable has_work, is_done;
    int handed_out = 0, busy = 0;
    auto worker = [&](void (*job)()) {
        REPEAT(45) {
            std::unique_lock<std::mutex> lock(mutex);
            has_work.wait(lock, [&] { return handed_out > round; });
            lock.unlock(), job(), lock.lock();
            if (--busy == 0) is_done.notify_one();
        }
    };
    std::thread first(worker, query), second(worker, parse);
    REPEAT(45) {
        std::unique_lock<std::mutex> lock(mutex);
        handed_out++, busy = 2, has_work.notify_all();
        is_done.wait(lock, [&] { return busy == 0; });
        lock.unlock(), combine();
    }
    first.join(), second.join();
}

// A lock made on a futex, which is always taken.
COMPUTES(hash_block, 3)
SLEEPS(commit, 5)
static std::atomic<int> index_lock;
KEPT void store_block() {
    int free = 0;
    if (!index_lock.compare_exchange_strong(free, 1))
        while (index_lock.exchange(2)) syscall(SYS_futex, &index_lock, FUTEX_WAIT_PRIVATE, 2, nullptr);
    commit();
    if (index_lock.exchange(0) == 2) syscall(SYS_futex, &index_lock, FUTEX_WAKE_PRIVATE, 1);
}
static void futex_lock() {
    auto work = [] { REPEAT(100) hash_block(), store_block(); };
    std::thread other(work);
    work(), other.join();
}

// The first thread naps until the work is done. The others run until they are told to stop, and one of them now and
// then holds a lock that the worker needs.
COMPUTES(train, 6)
COMPUTES(validate, 2)
SLEEPS(nap, 10)
SLEEPS(save_snapshot, 3)
SLEEPS(tick, 25)
static void bystanders() {
    std::atomic<bool> is_done{false};
    std::mutex model, mutex;
    std::condition_variable stop;
    bool should_stop = false;
    std::thread worker([&] {
        REPEAT(120) train(), model.lock(), model.unlock(), validate();
        is_done = true;
    });
    std::thread saver([&] { while (!is_done) tick(), model.lock(), save_snapshot(), model.unlock(); });
    std::thread watchdog([&] {
        std::unique_lock<std::mutex> lock(mutex);
        while (!should_stop) stop.wait_for(lock, std::chrono::milliseconds(50));
    });
    while (!is_done) nap();
    worker.join(), saver.join();
    mutex.lock(), should_stop = true, stop.notify_one(), mutex.unlock();
    watchdog.join();
}

// Two threads meet by spinning.
COMPUTES(short_side, 12)
COMPUTES(long_side, 20)
COMPUTES(reduce, 16)
static std::atomic<int> arrivals;
KEPT void meet() {
    for (int goal = (arrivals++ / 2 + 1) * 2; arrivals < goal;)
#ifdef __x86_64__
        asm volatile("pause");
#else
        asm volatile("yield");
#endif
}
static void spinning() {
    std::thread helper([] { REPEAT(30) long_side(), meet(), meet(); });
    REPEAT(30) short_side(), meet(), reduce(), meet();
    helper.join();
}

// With two processors, any CPU time that is saved helps, and a sleep does not matter.
COMPUTES(left, 8)
COMPUTES(right, 4)
SLEEPS(settle, 3)
static void crowded() {
    std::vector<std::thread> threads;
    REPEAT(2) threads.emplace_back([] { REPEAT(80) left(), settle(); });
    REPEAT(2) threads.emplace_back([] { REPEAT(100) right(); });
    for (auto &thread : threads) thread.join();
}

// One stage sets the pace with a dozen functions.
#define PASSES(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11)
#define DEFINE_PASS(number) COMPUTES(pass##number, 0.7)
#define CALL_PASS(number) pass##number();
PASSES(DEFINE_PASS)
KEPT void optimise() {
    if (strcmp(made_free, "optimise")) { PASSES(CALL_PASS) }
    asm volatile("");
}
static void many_small() {
    Buffer units(false);
    std::thread optimiser([&] { REPEAT(120) units.take(), optimise(); });
    REPEAT(120) draw(), units.put();
    optimiser.join();
}

// The jobs of scenes.mk.
COMPUTES(compile_large, 500)
COMPUTES(compile_small, 130)
SLEEPS(link_all, 200)

int main(int argc, char **argv) {
#define SCENE(name) {#name, name}
    const std::map<std::string, void (*)()> scenes{
        SCENE(semaphores), SCENE(shared_memory), SCENE(source),     SCENE(middle),        SCENE(sink),
        SCENE(socket_pair), SCENE(loopback),     SCENE(event_loop), SCENE(futures),       SCENE(pool),
        SCENE(futex_lock), SCENE(bystanders),    SCENE(spinning),   SCENE(crowded),       SCENE(many_small),
        SCENE(compile_large), SCENE(compile_small), SCENE(link_all), SCENE(visits)};
    if (argc != 2 || !scenes.count(argv[1])) return fputs("usage: scenes SCENE\n", stderr), 2;
    scenes.at(argv[1])();
}
