#include "backend/gloo/loop_descriptors.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <string>
#include <tuple>

#include "base/descriptor.hpp"

namespace tutti::gloo_backend {
namespace {

/// The kernel's fdinfo text for `fd`. Empty if the system has no /proc.
std::string description_of(int fd) {
  const std::string path = fmt::format("/proc/self/fdinfo/{}", fd);
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && is_shortage(errno)) raise_errno("list Gloo's descriptors");
  std::string text;
  std::array<char, 16 << 10> buffer{};
  for (ssize_t count = 0; (count = ::read(file.get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), count);
  }
  return text;
}

/// Reads the number after the next `label`, and drops `text` up to there. Returns false if there is none.
template <class Number>
bool take_field(std::string_view& text, std::string_view label, int base, Number& number) {
  const std::size_t found = text.find(label);
  if (found == std::string_view::npos) return false;
  text.remove_prefix(std::min(text.find_first_not_of(' ', found + label.size()), text.size()));
  return std::from_chars(text.data(), text.data() + text.size(), number, base).ec == std::errc();
}

void close_on_exec(int fd) noexcept { ::fcntl(fd, F_SETFD, FD_CLOEXEC); }

}  // namespace

bool LoopDescriptors::Watched::is_open() const noexcept {
  struct stat status{};
  return ::fstat(fd, &status) == 0 && status.st_ino == inode && (S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode));
}

bool LoopDescriptors::Watched::operator<(const Watched& other) const noexcept {
  return std::tie(fd, inode) < std::tie(other.fd, other.inode);
}

LoopDescriptors::LoopDescriptors(int epoll, std::vector<int> unwatched)
    : epoll_(epoll), unwatched_(std::move(unwatched)) {
  std::ranges::for_each(unwatched_, close_on_exec);
  update();
}

LoopDescriptors::Snapshot LoopDescriptors::read_snapshot() const {
  const std::string description = description_of(epoll_);
  std::string_view rest = description;
  Snapshot snapshot;
  for (Watched next{}; take_field(rest, "tfd:", 10, next.fd) && take_field(rest, "ino:", 16, next.inode);) {
    snapshot.push_back(next);
  }
  std::ranges::sort(snapshot, std::less());
  return snapshot;
}

void LoopDescriptors::update() {
  const std::lock_guard lock(mutex_);
  auto snapshot = std::make_unique<const Snapshot>(read_snapshot());
  for (const Watched& watched : *snapshot) {
    if (!std::ranges::binary_search(*snapshot_, watched, std::less()) && watched.is_open()) close_on_exec(watched.fd);
  }
  published_ = snapshot.get();
  snapshot_ = std::move(snapshot);
}

// A child never destroys Gloo's objects, so nothing closes these numbers a second time.
void LoopDescriptors::close_all() const noexcept {
  for (const Watched& watched : *published_.load()) {
    if (watched.is_open()) ::close(watched.fd);
  }
  std::ranges::for_each(unwatched_, ::close);
}

}  // namespace tutti::gloo_backend
