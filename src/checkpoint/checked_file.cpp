#include "checkpoint/checked_file.hpp"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/raise.hpp"
#include "base/shortage.hpp"

namespace tutti::checkpoint {
namespace {

constexpr std::uint64_t block_bytes = 4096;
/// The most that is read or written at once.
constexpr std::uint64_t batch_bytes = 256 * block_bytes;

constexpr std::uint64_t blocks_in(std::uint64_t bytes) noexcept { return (bytes + block_bytes - 1) / block_bytes; }

Path sums_of(Path path) { return path.replace_extension(".sums"); }

[[noreturn]] void raise_file_error(std::string_view action, const Path& path) {
  const int cause = errno;
  const std::string what = fmt::format("{} '{}'", action, path.string());
  errno = cause == EDQUOT ? ENOSPC : cause;
  raise_errno(what);
}

Descriptor open_file(const Path& path, int flags) {
  Descriptor file(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!file) raise_file_error((flags & O_CREAT) != 0 ? "create" : "open", path);
  return file;
}

std::uint64_t size_of_file(const Descriptor& file, const Path& path) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) raise_file_error("read", path);
  return status.st_size;
}

void write_at(const Descriptor& file, const Path& path, std::uint64_t offset, std::string_view bytes) {
  if (offset + bytes.size() > file_size_limit())
    raise(errc::exhausted, "'{}' would be larger than `ulimit -f` allows", path.string());
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) raise_file_error("write", path);
    bytes.remove_prefix(written);
    offset += written;
  }
}

void read_at(const Descriptor& file, const Path& path, std::uint64_t offset, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0) raise_file_error("read", path);
    if (count == 0) raise_damaged(path, "it is truncated");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void sync_file(const Descriptor& file, const Path& path) {
  if (::fsync(file.get()) != 0) raise_file_error("write", path);
}

void check_size(const Path& path, std::uint64_t bytes, std::uint64_t expected) {
  if (bytes == expected) return;
  raise_damaged(path, fmt::format("it {} {} bytes, and should have {}", bytes < expected ? "is truncated to" : "has",
                                  bytes, expected));
}

/// The checksums of consecutive blocks, as they are stored.
std::string checksums_of(std::string_view label, std::uint64_t first_block, std::string_view bytes) {
  std::string sums;
  for (std::uint64_t block = 0; block < blocks_in(bytes.size()); ++block) {
    const std::uint64_t sum = checksum_of(label, first_block + block, bytes.substr(block * block_bytes, block_bytes));
    sums.append(reinterpret_cast<const char*>(&sum), sizeof sum);
  }
  return sums;
}

}  // namespace

std::uint64_t checksum_of(std::string_view label, std::uint64_t number, std::string_view bytes) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(::EVP_MD_CTX_new(), ::EVP_MD_CTX_free);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  const auto add = [&](const void* data, std::size_t size) {
    return ::EVP_DigestUpdate(context.get(), data, size) == 1;
  };
  if (!context || ::EVP_DigestInit(context.get(), ::EVP_sha256()) != 1 || !add(label.data(), label.size()) ||
      !add(&number, sizeof number) || !add(bytes.data(), bytes.size()) ||
      ::EVP_DigestFinal(context.get(), digest.data(), nullptr) != 1) {
    raise(errc::exhausted, "OpenSSL cannot compute a checksum");
  }
  std::uint64_t sum = 0;
  std::memcpy(&sum, digest.data(), sizeof sum);
  return sum;
}

void raise_damaged(const Path& path, std::string_view how) {
  raise(errc::mismatch, "'{}' is damaged: {}", path.string(), how);
}

void write_durably(const Path& path, std::string_view bytes) {
  const Descriptor file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  write_at(file, path, 0, bytes);
  sync_file(file, path);
}

void sync_folder(const Path& folder) { sync_file(open_file(folder, O_RDONLY | O_DIRECTORY), folder); }

FileWriter::FileWriter(Path path, std::string label)
    : path_(std::move(path)),
      label_(std::move(label)),
      file_(open_file(path_, O_WRONLY | O_CREAT | O_EXCL)),
      sums_(open_file(sums_of(path_), O_WRONLY | O_CREAT | O_EXCL)) {}

void FileWriter::write_blocks(std::string_view bytes) {
  const std::uint64_t first = written_ / block_bytes;
  write_at(file_, path_, written_, bytes);
  write_at(sums_, sums_of(path_), first * sizeof(std::uint64_t), checksums_of(label_, first, bytes));
  written_ += bytes.size();
}

void FileWriter::append(std::string_view bytes) {
  unwritten_ += bytes;
  if (unwritten_.size() < batch_bytes) return;
  const std::size_t whole = unwritten_.size() / block_bytes * block_bytes;
  write_blocks(std::string_view(unwritten_).substr(0, whole));
  unwritten_.erase(0, whole);
}

std::uint64_t FileWriter::finish() {
  write_blocks(std::exchange(unwritten_, {}));
  sync_file(file_, path_);
  sync_file(sums_, sums_of(path_));
  sync_folder(path_.parent_path());
  return written_;
}

FileReader::FileReader(Path path, std::optional<Expected> expected)
    : path_(std::move(path)),
      expected_(std::move(expected)),
      file_(open_file(path_, O_RDONLY)),
      size_(size_of_file(file_, path_)) {
  if (!expected_) return;
  check_size(path_, size_, expected_->bytes);
  const Path sums = sums_of(path_);
  sums_ = open_file(sums, O_RDONLY);
  check_size(sums, size_of_file(sums_, sums), blocks_in(size_) * sizeof(std::uint64_t));
}

void FileReader::load_blocks(std::uint64_t first, std::uint64_t end) {
  blocks_start_ = first * block_bytes;
  blocks_.resize(std::min(end * block_bytes, size_) - blocks_start_);
  read_at(file_, path_, blocks_start_, blocks_);
  std::string sums((end - first) * sizeof(std::uint64_t), '\0');
  read_at(sums_, sums_of(path_), first * sizeof(std::uint64_t), sums);
  if (sums == checksums_of(expected_.value().label, first, blocks_)) return;
  raise_damaged(path_, fmt::format("bytes {} to {} do not match their checksums in '{}'", blocks_start_,
                                   blocks_start_ + blocks_.size(), sums_of(path_).filename().string()));
}

void FileReader::read(std::uint64_t offset, std::span<char> bytes) {
  if (offset > size_ || bytes.size() > size_ - offset) raise_damaged(path_, "it is truncated");
  if (!expected_) return read_at(file_, path_, offset, bytes);
  while (!bytes.empty()) {
    if (offset < blocks_start_ || offset >= blocks_start_ + blocks_.size()) {
      load_blocks(offset / block_bytes, blocks_in(offset + std::min<std::uint64_t>(bytes.size(), batch_bytes)));
    }
    const std::size_t count = blocks_.copy(bytes.data(), bytes.size(), offset - blocks_start_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::string FileReader::read(std::uint64_t offset, std::uint64_t count) {
  if (count > size_) raise_damaged(path_, "it is truncated");
  std::string bytes(count, '\0');
  read(offset, bytes);
  return bytes;
}

}  // namespace tutti::checkpoint
