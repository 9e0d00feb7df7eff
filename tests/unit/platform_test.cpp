#include <gtest/gtest.h>

#include <optional>
#include <string>
#include "mutoscope/error.h"
#include "platform/child.h"

namespace mutoscope {
namespace {

int status_of_shell(const std::string& script, const std::string& folder) {
  const Descriptor null = Descriptor::open("/dev/null", Descriptor::Mode::update);
  Child child({"/bin/sh", "-c", script}, folder, {null, null, null});
  std::optional<Child::Exit> ended;
  while (!ended) ended = child.try_wait();
  return ended->by_signal ? -ended->code : ended->code;
}

TEST(Child, RunsInItsFolderOrNotAtAll) {
  EXPECT_EQ(status_of_shell("test \"$(pwd)\" = /dev && exit 3", "/dev"), 3);
  EXPECT_THROW(status_of_shell("exit 0", "/dev/absent"), RunError);
}

TEST(Child, StartsWithNoSignalBlocked) { EXPECT_EQ(status_of_shell("kill -TERM $$; exit 0", "/"), -15); }

}  // namespace
}  // namespace mutoscope
