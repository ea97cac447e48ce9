#include "store/backends/file_store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>

#include "base/path.hpp"
#include "store/backends/deadline.hpp"
#include "store/backends/journal.hpp"

namespace tutti::stores {
namespace {

constexpr std::string_view file_marker = "tutti store 1 ";  // With the version of the format.
constexpr std::size_t header_bytes = file_marker.size() + 17;

std::string new_header() {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}\n", file_marker, random(), random());
}

std::string file_at(const std::string& path) {
  std::error_code unknown;
  if (!std::filesystem::is_directory(path, unknown)) return path;
  return path_in(path, "tutti-rendezvous");
}

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) raise_errno("examine the store's file");
  return status;
}

/// Whether `path` still names `file`. Whoever had the lock before may have removed it.
bool is_still_at(const Descriptor& file, const std::string& path) {
  const struct stat opened = status_of(file);
  struct stat named{};
  return ::stat(path.c_str(), &named) == 0 && named.st_ino == opened.st_ino && named.st_dev == opened.st_dev;
}

/// A lock on the store's file. It belongs to the descriptor, so it holds between threads too, and NFS has it.
class FileLock {
 public:
  FileLock(const Descriptor& file, short type, const std::string& path, const Deadline& limit) : fd_(file.get()) {
    for (Backoff backoff; !try_set(type); backoff.sleep(limit)) {
      if (errno != EAGAIN && errno != EACCES && errno != EINTR) raise_errno("lock the file " + path);
    }
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  /// Unlocks, since closing the file would not while a forked child shares the descriptor.
  ~FileLock() { std::ignore = try_set(F_UNLCK); }

 private:
  [[nodiscard]] bool try_set(short type) const noexcept {
    struct flock whole{};
    whole.l_type = type;
    return ::fcntl(fd_, F_OFD_SETLK, &whole) == 0;
  }

  int fd_;
};

Request setting(const std::string& key, const std::string& value) {
  return {.op = Op::set, .fields = {.texts = {key, value}}};
}

}  // namespace

FileStore::FileStore(const std::string& path, Owner owner) : path_(file_at(path)), owner_(owner) {}

void FileStore::refuse() const { reject("the file {} holds something else: name a new or empty file", path_); }

/// Opens the store's file. Empty if that is missing and `flags` do not create it.
Descriptor FileStore::open(int flags) const {
  const int guard = owner_ == Owner::this_user ? O_NOFOLLOW : 0;
  Descriptor file(::open(path_.c_str(), flags | guard | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600));
  if (!file && errno == ENOENT && (flags & O_CREAT) == 0) return {};
  if (!file) raise_errno("open the file " + path_);
  const struct stat status = status_of(file);
  if (!S_ISREG(status.st_mode)) refuse();
  if (owner_ == Owner::this_user && status.st_uid != ::geteuid()) reject("the file {} is another user's", path_);
  return file;
}

std::string FileStore::read(const Descriptor& file, std::size_t from, std::size_t bytes) const {
  std::string text(bytes, '\0');
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(file.get(), &text[done], bytes - done, static_cast<off_t>(from + done));
    if (count < 0 && errno != EINTR) raise_errno("read the file " + path_);
    if (count == 0) return text.substr(0, done);
    done += std::max<ssize_t>(count, 0);
  }
  return text;
}

bool FileStore::is_current(const Descriptor& file) const {
  return std::cmp_equal(status_of(file).st_size, length_) && read(file, 0, header_bytes) == header_;
}

void FileStore::forget() noexcept {
  header_.clear();
  length_ = 0;
  table_ = {};
}

void FileStore::read_new_records(const Descriptor& file) {
  const std::size_t size = status_of(file).st_size;
  const std::string header = read(file, 0, header_bytes);
  if (header != header_ || size < length_) forget();
  if (header.empty()) return;
  if (header.size() < header_bytes || !header.starts_with(file_marker) || size > max_store_bytes) refuse();
  const std::size_t from = std::max(length_, header_bytes);
  const std::string news = read(file, from, size - std::min(size, from));
  try {
    length_ = from + replay(news, table_);
    header_ = header;
  } catch (const Error&) {
    forget();
    refuse();
  } catch (...) {
    forget();  // Or else the records that were applied would be applied again.
    throw;
  }
}

void FileStore::record(const Descriptor& file, const Request& request) {
  if (length_ == 0) header_ = new_header();
  const std::string bytes = (length_ == 0 ? header_ : "") + encode(request);
  if (length_ + bytes.size() > max_store_bytes) {
    raise(errc::exhausted, "the file {} is full: it holds {} bytes of changes", path_, max_store_bytes);
  }
  const auto end = static_cast<off_t>(length_);
  if (status_of(file).st_size != end && ::ftruncate(file.get(), end) != 0) raise_errno("write the file " + path_);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = ::pwrite(file.get(), rest.data(), rest.size(), static_cast<off_t>(length_));
    if (count < 0 && errno != EINTR) raise_errno("write the file " + path_);
    rest.remove_prefix(std::max<ssize_t>(count, 0));
    length_ += std::max<ssize_t>(count, 0);
  }
}

void FileStore::change(int open_flags, const Change& apply, const Deadline& limit) {
  const Descriptor file = open(O_RDWR | open_flags);
  if (!file) return;
  const FileLock lock(file, F_WRLCK, path_, limit);
  if (!is_still_at(file, path_)) return change(open_flags, apply, limit);

  const std::lock_guard guard(mutex_);
  read_new_records(file);
  try {
    if (const std::optional<Request> request = apply(table_)) record(file, *request);
  } catch (...) {
    forget();
    throw;
  }
  if (table_.values().empty()) ::unlink(path_.c_str());
}

std::optional<std::string> FileStore::get(const std::string& key, const Deadline& limit) {
  const Descriptor file = open(O_RDONLY);
  if (!file) return std::nullopt;
  // Readers that poll take no lock until the file has changed, so they cannot keep a writer out.
  if (const std::lock_guard guard(mutex_); is_current(file)) return table_.get(key);
  const FileLock lock(file, F_RDLCK, path_, limit);
  const std::lock_guard guard(mutex_);
  read_new_records(file);
  return table_.get(key);
}

void FileStore::set(const std::string& key, const std::string& value, const Deadline& limit) {
  const auto apply = [&](Table& table) {
    table.set(key, value);
    return setting(key, value);
  };
  change(O_CREAT, apply, limit);
}

std::string FileStore::compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                                   const Deadline& limit) {
  std::string held;
  const auto apply = [&](Table& table) {
    const bool has_changed = table.compare_set(key, expected, desired);
    held = table.get(key).value_or("");
    return has_changed ? std::optional(setting(key, desired)) : std::nullopt;
  };
  change(O_CREAT, apply, limit);
  return held;
}

bool FileStore::delete_key(const std::string& key, const Deadline& limit) {
  bool was_there = false;
  const auto apply = [&](Table& table) {
    was_there = table.erase(key);
    return was_there ? std::optional(Request{.op = Op::delete_key, .fields = {.texts = {key}}}) : std::nullopt;
  };
  change(0, apply, limit);
  return was_there;
}

std::int64_t FileStore::add(const std::string& key, std::int64_t amount, const Deadline& limit) {
  std::int64_t sum = 0;
  const auto apply = [&](Table& table) {
    sum = table.add(key, amount);
    return setting(key, std::to_string(sum));
  };
  change(O_CREAT, apply, limit);
  return sum;
}

void FileStore::append(const std::string& key, const std::string& value, const Deadline& limit) {
  const auto apply = [&](Table& table) {
    table.append(key, value);
    return Request{.op = Op::append, .fields = {.texts = {key, value}}};
  };
  change(O_CREAT, apply, limit);
}

}  // namespace tutti::stores
