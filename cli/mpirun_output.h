#pragma once

#include <ostream>
#include <streambuf>

// mpirun holds back a line that it has read only part of, and with PMIx 5.0.8 puts it in front of the rank's next
// output on either stream. A note then lands in the JSON, or the JSON's start on stderr. So a rank lets mpirun read all
// of one stream before it writes to the other. Without mpirun, the helpers here do nothing.
namespace mutoscope::cli {

// While this object exists, std::cout waits until all that is on stderr has been read.
class StdoutAfterStderr : private std::streambuf {
 public:
  StdoutAfterStderr();
  StdoutAfterStderr(const StdoutAfterStderr&) = delete;
  StdoutAfterStderr& operator=(const StdoutAfterStderr&) = delete;
  ~StdoutAfterStderr() override;

 private:
  int sync() override;

  std::ostream tied_{this};  // std::cout flushes this stream before every write.
  bool gave_up_ = false;
};

// Call this after a long line on stdout, if the run goes on. The function only pauses, since stdout is a
// pseudo-terminal, which does not report its unread bytes.
void let_mpirun_read_stdout();

}  // namespace mutoscope::cli
