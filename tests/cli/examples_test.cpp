#include <doctest/doctest.h>
#include <fmt/format.h>

#include <initializer_list>
#include <random>

#include "cli/process.hpp"

namespace tutti::test {
namespace {

constexpr const char* train_images = "train-images-idx3-ubyte";
constexpr const char* train_labels = "train-labels-idx1-ubyte";

std::string idx_header(std::initializer_list<unsigned> sizes) {
  std::string header{0, 0, 8, static_cast<char>(sizes.size())};
  for (const unsigned size : sizes) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(size >> shift);
  }
  return header;
}

/// A data set of noisy 4 x 5 images, each labelled with its one bright row.
class Stripes : public Folder {
 public:
  Stripes() {
    add("train", 1000);
    add("t10k", 101);
  }

  void gzip(const std::string& name) const { REQUIRE(run("gzip " + (path() / name).string()).status == 0); }

  [[nodiscard]] Outcome train(int ranks, const std::string& epochs = "5") const {
    return run(fmt::format("$TUTTI run -n {} $DATA_PARALLEL {} {}", ranks, path().string(), epochs));
  }

 private:
  void add(const std::string& part, unsigned count) const {
    std::mt19937 random(count);
    std::string images = idx_header({count, 4, 5});
    std::string labels = idx_header({count});
    for (unsigned image = 0; image < count; ++image) {
      const auto label = random() % 4;
      labels += static_cast<char>(label);
      for (unsigned pixel = 0; pixel < 20; ++pixel) {
        images += static_cast<char>(random() % 100 + (pixel / 5 == label ? 150 : 0));
      }
    }
    write(part + "-images-idx3-ubyte", images);
    write(part + "-labels-idx1-ubyte", labels);
  }
};

void check_trained(const Outcome& outcome, int ranks, double least_accuracy) {
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  const std::string_view marker = "test accuracy ";
  const double accuracy = std::stod(outcome.out.substr(outcome.out.rfind(marker) + marker.size()));
  CHECK(accuracy >= least_accuracy);
  CHECK(accuracy <= 100);
  CHECK(outcome.out.ends_with(fmt::format("bit-identical on all {} ranks\n", ranks)));
}

TEST_CASE("the quickstart adds up") {
  const Outcome outcome = run("$TUTTI run -n 3 $QUICKSTART");
  CHECK(outcome.status == 0);
  CHECK(sorted_lines_of(outcome.out) == lines_of("rank 0 of 3 put in 1 and got the sum 6\n"
                                                 "rank 1 of 3 put in 2 and got the sum 6\n"
                                                 "rank 2 of 3 put in 3 and got the sum 6\n"));
}

TEST_CASE("data_parallel learns from plain and gzipped files") {
  const Stripes data;
  data.gzip(train_images);
  for (const int ranks : {1, 2, 3}) check_trained(data.train(ranks), ranks, 99);
}

TEST_CASE("data_parallel says what is wrong with its input") {
  const Stripes data;
  const std::string images = data.read(train_images);
  const std::string zipped = std::string(train_images) + ".gz";
  const auto check_refused = [&data](const std::string& message) {
    const Outcome outcome = data.train(2);
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(contains(outcome.err, message), outcome.err);
  };

  SUBCASE("a missing file") {
    std::filesystem::remove(data.path() / train_labels);
    check_refused("train-labels-idx1-ubyte: no such file");
  }
  SUBCASE("a malformed file") {
    for (const auto& [bytes, message] : {
             std::pair<std::string, std::string>{"", "truncated: the header has 0 of its 4 bytes"},
             {images.substr(0, 10), "truncated: the size of a dimension"},
             {images.substr(0, images.size() - 1), "truncated: the data has 19999 of its 20000 bytes"},
             {idx_header({~0U, ~0U, 1}), "truncated: the data has 0 of"},
             {images + '?', "it has more data than its header declares"},
             {"<html>", "not an IDX file"},
             {std::string{0, 0, 0x0D, 3}, "element type 0x0d"},
             {data.read(train_labels), "it has 1 dimensions instead of 3"},
             {idx_header({0, 4, 5}), "dimension 0 has the impossible size 0"},
             {idx_header({~0U, ~0U, ~0U}), "dimension 2 has the impossible size"},
         }) {
      data.write(train_images, bytes);
      check_refused("train-images-idx3-ubyte: " + message);
    }
  }
  SUBCASE("a damaged gzip file") {
    data.gzip(train_images);
    std::string bytes = data.read(zipped);
    for (const std::size_t size : {bytes.size() / 2, bytes.size() - 4}) {
      data.write(zipped, bytes.substr(0, size));
      check_refused(zipped + ": truncated");
    }
    ++bytes[bytes.size() - 6];
    data.write(zipped, bytes);
    check_refused(zipped + ": the gzip data is corrupt");
  }
  SUBCASE("files that do not belong together") {
    data.write(train_images, idx_header({1000, 1, 1}) + std::string(1000, 'x'));
    check_refused("the training images have 1 pixels, but the test images 20");
    data.write(train_labels, idx_header({2}) + "ab");
    check_refused("2 labels for 1000 images");
  }
  SUBCASE("a bad number of epochs") { CHECK(contains(data.train(1, "3x").err, "EPOCHS is '3x'")); }
}

TEST_CASE("data_parallel reaches 85% on Fashion-MNIST" * doctest::test_suite("slow")) {
  check_trained(run("$TUTTI run -n 2 $DATA_PARALLEL $FASHION_MNIST"), 2, 85);
}

}  // namespace
}  // namespace tutti::test
