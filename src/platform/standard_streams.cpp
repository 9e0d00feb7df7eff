#include "platform/standard_streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <initializer_list>

namespace mutoscope {

void occupy_closed_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

bool stderr_is_a_terminal() { return isatty(STDERR_FILENO) != 0; }

bool stderr_has_unread_bytes() {
  struct stat status{};
  int count = 0;
  return fstat(STDERR_FILENO, &status) == 0 && S_ISFIFO(status.st_mode) &&
         ioctl(STDERR_FILENO, FIONREAD, &count) == 0 && count > 0;
}

}  // namespace mutoscope
