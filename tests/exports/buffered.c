// Makes so many calls inside a stdio buffer that most are only counted.
#include <stdio.h>

int main(void) {
  FILE *out = fopen("letters", "w");
  for (int i = 0; i < 50000; i++) fputc('x', out);
  return fclose(out);
}
