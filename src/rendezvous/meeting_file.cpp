#include "rendezvous/meeting_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::rendezvous {
namespace {

constexpr std::string_view marker = "tutti rendezvous ";

std::string file_at(const std::string& path) {
  std::error_code unknown;
  return std::filesystem::is_directory(path, unknown) ? path + "/tutti-rendezvous" : path;
}

/// Empty if the file is.
std::string address_in(const Descriptor& file, const std::string& path) {
  std::error_code unknown;
  std::string text(128, '\0');
  text.resize(std::max<ssize_t>(::pread(file.get(), text.data(), text.size(), 0), 0));
  if (std::filesystem::is_other(path, unknown) || (!text.empty() && !text.starts_with(marker))) {
    reject("the rendezvous file {} holds something else: name a new or empty file", path);
  }
  return text.empty() ? "" : std::string(trimmed(text.substr(marker.size())));
}

}  // namespace

MeetingFile::MeetingFile(const std::string& path, const std::string& address)
    : path_(file_at(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  if (!file_) raise_errno("create the rendezvous file " + path_);
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(errc::invalid_argument, fmt::format("another process is already rank 0 at {}", path_), {0});
  }
  address_in(file_, path_);
  const std::string text = fmt::format("{}{}\n", marker, address);
  if (::pwrite(file_.get(), text.data(), text.size(), 0) != std::ssize(text)) {
    raise_errno("write the rendezvous file " + path_);
  }
}

MeetingFile::~MeetingFile() { ::unlink(path_.c_str()); }

std::string MeetingFile::read(const std::string& path) {
  const std::string name = file_at(path);
  const Descriptor file(::open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno != ENOENT) raise_errno("read the rendezvous file " + name);
  return file ? address_in(file, name) : "";
}

}  // namespace tutti::rendezvous
