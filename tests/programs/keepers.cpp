// Functions that hold memory in different ways. At its end it prints a line of "name bytes" for each that holds any.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#define OWN_FRAME __attribute__((noinline, noipa))
constexpr size_t MB = 1 << 20, HELD = 24 * MB;

static void *volatile last_block;

OWN_FRAME static void *use(void *block, size_t bytes_to_touch = 0) {
  if (!block || block == MAP_FAILED) abort();
  return last_block = memset(block, 1, bytes_to_touch);
}

#define SAY(bytes) printf("%s %zu\n", __func__, size_t(bytes))
#define HOLDER(name, size, allocation)                                   \
  OWN_FRAME void name() {                                                \
    for (size_t count = 0; count < HELD / (size); count++) use(allocation); \
    SAY(HELD / (size) * (size));                                         \
  }

struct alignas(256) Aligned { char bytes[2048]; };

static void *stored;

HOLDER(small_blocks, 200, malloc(200))
HOLDER(large_blocks, 8 * MB, malloc(8 * MB))
HOLDER(middling_blocks, 150000, malloc(150000))
HOLDER(zeroed, 3000, calloc(30, 100))
HOLDER(by_new, 1000, new char[1000])
HOLDER(by_aligned_new, sizeof(Aligned), new Aligned)
HOLDER(by_posix_memalign, 5000, posix_memalign(&stored, 16, 5000) ? nullptr : stored)
HOLDER(from_null, 4000, realloc(last_block = nullptr, 4000))

OWN_FRAME void *before_resizing() { return use(malloc(3000)); }
HOLDER(resized, 9000, realloc(before_resizing(), 9000))

OWN_FRAME void appended() {
  void *text = nullptr;
  for (size_t bytes = 1024; bytes <= HELD; bytes += 1024) text = use(realloc(text, bytes));
  // A failure leaves the block as it was.
  volatile size_t too_much = -1UL / 4;
  if (realloc(text, too_much)) abort();
  SAY(HELD);
}

OWN_FRAME void mapped() {
#define MAP(bytes, access) (char *)use(mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
  MAP(100 * MB, PROT_NONE);
  munmap(MAP(20 * MB, PROT_READ | PROT_WRITE) + MB, 4 * MB);
  use(mremap(MAP(MB, PROT_READ | PROT_WRITE), MB, 8 * MB, MREMAP_MAYMOVE));
  SAY(HELD);
}

OWN_FRAME void handed_over(std::vector<void *> &blocks) {
  for (void *&block : blocks) block = use(malloc(10000));
}

OWN_FRAME void churn() {
  for (int count = 0; count < 2000; count++) free(use(malloc(30000)));
}

HOLDER(in_child, 6000, malloc(6000))

OWN_FRAME void in_parent(std::vector<void *> &blocks) {
  for (void *&block : blocks) block = use(malloc(10000));
  SAY(blocks.size() * 10000);
}

static std::vector<char> global[HELD / MB];

OWN_FRAME void until_exit() {
  for (auto &block : global) block.resize(MB);
  SAY(HELD);
}

static void all_kinds() {
  for (auto holder : {small_blocks, large_blocks, middling_blocks, zeroed, by_new, by_aligned_new, by_posix_memalign,
                      from_null, resized, appended, mapped, churn, until_exit})
    holder();
  std::vector<void *> blocks(2400);
  auto free_all = [&] { for (void *block : blocks) free(block); };
  handed_over(blocks);
  std::thread(free_all).join();
  in_parent(blocks);
  fflush(stdout);
  if (fork() == 0) {
    free_all();
    in_child();
    fflush(stdout);
    _exit(0);
  }
  wait(nullptr);
}

OWN_FRAME void remember_frame() { use(malloc(40000), 40000); }
OWN_FRAME void fill_cache() { use(malloc(40000), 40000); }
OWN_FRAME void *decode_all() { return use(malloc(120 * MB), MB); }

// It goes by the clock, so that each shape is the same on any machine.
static void shapes(bool leaks) {
  const auto start = std::chrono::steady_clock::now();
  size_t frames = 0, cached = 0;
  void *spike = nullptr;
  bool has_spiked = false;
  for (double part = 0; part < 1; usleep(2000)) {
    part = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / 1.5;
    for (; leaks && frames < 1500 * part; frames++) remember_frame();
    for (; cached < 750 && cached < 750 * part * 6; cached++) fill_cache();
    if (part > 0.5 && spike) free(spike), spike = nullptr;
    if (part > 0.4 && !has_spiked) spike = decode_all(), has_spiked = true;
  }
  printf("remember_frame %zu\n", frames * 40000);
}

static void tidy() {
  std::vector<void *> blocks(6000);
  for (int round = 0; round < 3; round++) {
    handed_over(blocks);
    usleep(1000);
    for (void *block : blocks) free(block);
  }
}

int main(int, char **arguments) {
  const std::string scene = arguments[1];
  if (scene == "kinds") all_kinds();
  if (scene == "leak" || scene == "no-leak") shapes(scene == "leak");
  if (scene == "tidy") tidy();
  while (scene == "greedy") remember_frame();
  if (scene == "hang") {
    large_blocks();
    close(open("ready", O_CREAT | O_WRONLY, 0600));
    pause();
  }
}
