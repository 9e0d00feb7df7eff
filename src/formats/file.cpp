#include "formats/file.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <system_error>

#include "core/stop.h"
#include "core/tensor.h"
#include "core/text.h"
#include "platform/mapping.h"
#include "platform/pages.h"

namespace mutoscope {

class File::Deferred {
 public:
  explicit Deferred(std::function<File(const std::stop_token&)> make) : make_(std::move(make)) {}

  const File& get(const std::stop_token& stop = {}) {
    const std::scoped_lock lock(mutex_);
    if (!made_) file_ = make_(stop);
    made_ = true;
    return file_;
  }
  // Null until it has been made. This never waits.
  const File* peek() const { return made_ ? &file_ : nullptr; }

 private:
  std::function<File(const std::stop_token&)> make_;
  std::mutex mutex_;
  std::atomic<bool> made_ = false;
  File file_;
};

File File::open(const std::string& path) {
  File file;
  file.name_ = path;
  Descriptor descriptor = Descriptor::open(path, Descriptor::Mode::read);
  if (!descriptor && errno == ENOENT) file.refuse("no such file. Check the path, or download the file again");
  const std::optional<FileStatus> status = descriptor ? descriptor.status() : std::nullopt;
  if (!status) file.refuse("can't be read: " + system_message(errno));
  if (!status->is_regular) file.refuse(status->is_folder ? "is a folder, not a file" : "is not a regular file");
  if (status->size == 0) return file;

  file.size_ = static_cast<size_t>(status->size);
  try {
    file.mapping_ = std::make_shared<const Mapping>(std::move(descriptor), *status);
  } catch (const std::system_error& error) {
    file.refuse("can't be mapped into memory: " + error.code().message());
  }
  file.memory_ = {file.mapping_, file.mapping_->data()};
  return file;
}

File File::in_memory(std::string name, std::string_view contents) {
  return filled(std::move(name), contents.size(),
                [&](std::byte* bytes) { std::ranges::copy(contents, reinterpret_cast<char*>(bytes)); });
}

File File::copy(const std::stop_token& stop) const {
  constexpr size_t kStep = size_t{16} << 20;
  return filled(name_, contents().size(), [&](std::byte* bytes) {
    for (size_t at = 0; at < contents().size(); at += kStep) {
      throw_if_stopped(stop);
      std::ranges::copy(contents().substr(at, kStep), reinterpret_cast<char*>(bytes) + at);
      finish_reading(at, kStep);
    }
  });
}

File File::filled(std::string name, size_t size, const std::function<void(std::byte*)>& fill) {
  const Tensor memory = Tensor::empty({static_cast<int64_t>(size)}, DType::u8);
  fill(memory.data());
  File file;
  file.name_ = std::move(name);
  file.memory_ = {memory.data(), [memory](std::byte*) {}};
  file.size_ = size;
  return file;
}

File File::deferred(std::string name, std::function<File(const std::stop_token&)> make) {
  File file;
  file.name_ = std::move(name);
  file.deferred_ = std::make_shared<Deferred>(std::move(make));
  return file;
}

void File::prepare(const std::stop_token& stop) const {
  if (deferred_) deferred_->get(stop);
}

std::string_view File::contents() const {
  return deferred_ ? deferred_->get().contents()
                   : std::string_view(reinterpret_cast<const char*>(memory_.get()), size_);
}

std::shared_ptr<std::byte> File::share(size_t offset) const {
  return deferred_ ? deferred_->get().share(offset) : std::shared_ptr<std::byte>(memory_, memory_.get() + offset);
}

std::string File::read(size_t offset, size_t length) const {
  if (deferred_) return deferred_->get().read(offset, length);
  return mapping_ ? mapping_->read(offset, length) : std::string(contents().substr(offset, length));
}

void File::check_unchanged() const {
  if (deferred_ && deferred_->peek() != nullptr) return deferred_->peek()->check_unchanged();
  if (!mapping_ || !mapping_->has_changed()) return;
  throw FileChanged(name_ + ": changed on disk while it was in use. Start again once it is whole");
}

void File::finish_reading() const {
  finish_reading(0, deferred_ && deferred_->peek() != nullptr ? contents().size() : size_);
}

void File::finish_reading(size_t offset, size_t length) const {
  if (deferred_ && deferred_->peek() != nullptr) return deferred_->peek()->finish_reading(offset, length);
  if (!mapping_) return;
  // The system maps a page's neighbours along with it, up to a huge page of them.
  const size_t start = offset - offset % kHugePage;
  discard_pages(memory_.get() + start, std::min(offset + length + kHugePage, size_) - start);
  check_unchanged();
}

void File::read_ahead(size_t offset, size_t length, const std::stop_token& stop) const {
  if (deferred_ && deferred_->peek() != nullptr) return deferred_->peek()->read_ahead(offset, length, stop);
  if (!mapping_) return;
  // One request reads no more than the device's own read-ahead, which may be this little.
  constexpr size_t kStep = size_t{128} << 10;
  for (size_t at = offset - offset % kStep; at < offset + length && !stop.stop_requested(); at += kStep) {
    prefetch_pages(memory_.get() + at, std::min(kStep, size_ - at));
  }
}

void File::refuse(std::string_view cause) const { throw InputError(concat(name_, ": ", cause)); }

void File::refuse_failed_download() const {
  std::string start = ascii_lowercase(std::string(without_byte_order_mark(contents().substr(0, 1024))));
  start.erase(0, start.find_first_not_of(" \t\r\n"));
  if (start.starts_with("version https://git-lfs")) {
    refuse("is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository");
  }
  if (start.starts_with("<!doctype") || start.starts_with("<html") || start.starts_with("<head")) {
    refuse("is an HTML page, not the file itself. Download it again from the direct link, logged in if it is gated");
  }
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

}  // namespace mutoscope
