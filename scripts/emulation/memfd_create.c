// Releases link against glibc 2.17, the newest that can be had below 2.27. It lacks this one function.
#include <sys/syscall.h>
#include <unistd.h>

int memfd_create(const char *name, unsigned flags) { return syscall(SYS_memfd_create, name, flags); }
