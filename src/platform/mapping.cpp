#include "platform/mapping.h"

#include <sys/mman.h>
#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>

namespace mutoscope {

struct Mapping::Guard {
  std::atomic<bool> taken;
  std::atomic<bool> spoiled;
  std::atomic<std::byte*> start;
  std::atomic<size_t> size;
};

namespace {

// A signal handler can reach nothing except globals, and may take no lock. These are the library's only globals.
std::array<Mapping::Guard, 16384> guards;
struct sigaction earlier_action;

// The system raises SIGBUS for a mapped page that the file no longer has, or that its disk fails to give.
void on_bus_error(int number, siginfo_t* fault, void* context) {
  for (Mapping::Guard& guard : guards) {
    std::byte* start = guard.start;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(fault->si_addr) - reinterpret_cast<uintptr_t>(start);
    if (fault->si_code <= 0 || start == nullptr || offset >= guard.size) continue;
    guard.spoiled = true;
    constexpr size_t kLargestPage = size_t{64} << 10;
    const size_t first = offset - offset % kLargestPage;
    if (mmap(start + first, guard.size - first, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
        MAP_FAILED)
      return;
  }
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) return earlier_action.sa_sigaction(number, fault, context);
  sigaction(SIGBUS, &earlier_action, nullptr);
  raise(SIGBUS);
}

Mapping::Guard& free_guard() {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &earlier_action);
  });
  for (Mapping::Guard& guard : guards) {
    if (!guard.taken.exchange(true)) return guard;
  }
  throw std::system_error(EMFILE, std::generic_category());
}

}  // namespace

Mapping::Mapping(Descriptor file, const FileStatus& status)
    : file_(std::move(file)), opened_(status), sample_(sample()), checked_ctime_(status.changed_at) {
  Guard& guard = free_guard();
  void* start = mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (start == MAP_FAILED) {
    guard.taken = false;
    throw std::system_error(errno, std::generic_category());
  }
  guard.spoiled = false;
  guard.size = size();
  guard.start = data_ = static_cast<std::byte*>(start);
  guard_ = &guard;
}

Mapping::~Mapping() {
  guard_->start = nullptr;
  munmap(data_, size());
  guard_->taken = false;
}

std::string Mapping::read(size_t offset, size_t length) const {
  std::string bytes(std::min(length, size() - offset), '\0');
  if (!file_.read_at(offset, std::as_writable_bytes(std::span(bytes))) && guard_ != nullptr) guard_->spoiled = true;
  return bytes;
}

size_t Mapping::sample() const {
  constexpr size_t kPlaces = 16;
  constexpr size_t kBytes = 4096;
  std::string bytes;
  for (size_t end = size(); end > 0; end -= std::min(end, std::max(size() / kPlaces, kBytes)))
    bytes += read(end - std::min(end, kBytes), kBytes);
  return std::hash<std::string>()(bytes);
}

// Copying over a file can keep its size and restore its modification time, but not its ctime. The ctime also moves when
// the file is only renamed or linked, so a sample of the contents decides.
bool Mapping::has_changed() const {
  const std::optional<FileStatus> now = file_.status();
  const bool looks_the_same = now && now->size == opened_.size && now->modified_at == opened_.modified_at;
  const int64_t ctime = now ? now->changed_at : 0;
  if (!looks_the_same || (ctime != checked_ctime_ && sample() != sample_)) guard_->spoiled = true;
  checked_ctime_ = ctime;
  return guard_->spoiled;
}

}  // namespace mutoscope
