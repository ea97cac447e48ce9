// The types of objects, and objects that are encoded in several pieces.
#include "suite/suite.hpp"

namespace {

/// Its codec writes what that of `std::vector<std::string>` does, a word at a time.
struct Sentence {
  std::vector<std::string> words;
};

struct Point {
  float x, y;
};
struct Position {
  float east, north;
};
struct Voxel {
  float x, y, z;
};
enum class Colour : int { red };

}  // namespace

template <>
struct tutti::Codec<Sentence> {
  static void encode(const Sentence& sentence, ObjectWriter& out) {
    out.write<std::uint64_t>(sentence.words.size());
    for (const std::string& word : sentence.words) out.write(word);
  }
  static Sentence decode(ObjectReader& in) { return {in.read<std::vector<std::string>>()}; }
};

/// A view, which is sent to be received as a string.
template <>
struct tutti::Codec<std::string_view> {
  static void encode(std::string_view text, ObjectWriter& out) {
    out.write<std::uint64_t>(text.size());
    out.write_bytes(std::as_bytes(std::span(text)));
  }
};

namespace tutti::test {
namespace {

constexpr std::array object_collectives{CallKind::broadcast, CallKind::gather, CallKind::all_gather, CallKind::scatter};

/// The calls on objects of one type, so that a table can hold it.
struct ObjectCalls {
  template <class T>
  static ObjectCalls of(std::string name) {
    const auto collective = [](const Group& group, CallKind kind) {
      if (kind == CallKind::broadcast) return group.broadcast_object(T{}, 0).work();
      if (kind == CallKind::gather) return group.gather_object(T{}, 0).work();
      if (kind == CallKind::all_gather) return group.all_gather_object(T{}).work();
      return group.scatter_object(std::vector<T>(group.size()), 0).work();
    };
    return {.name = std::move(name),
            .collective = collective,
            .send = [](const Group& group) { return group.send_object(T{}, 1); },
            .receive = [](const Group& group) { return group.recv_object<T>(0).work(); }};
  }

  std::string name;
  Work (*collective)(const Group&, CallKind);
  Work (*send)(const Group&);
  Work (*receive)(const Group&);
};

/// `Outer` and `Inner` lie past the words that a mismatch can show.
template <class Outer, class Inner>
using Nested = std::tuple<char, char, char, std::pair<Outer, std::pair<Inner, char>>>;

std::vector<ObjectCalls> different_types() {
  return {ObjectCalls::of<int>("(i32"),
          ObjectCalls::of<unsigned>("(u32"),
          ObjectCalls::of<float>("(f32"),
          ObjectCalls::of<Colour>("(enum of 4 bytes"),
          ObjectCalls::of<std::int64_t>("(i64"),
          ObjectCalls::of<Point>("(struct of 8 bytes"),
          ObjectCalls::of<Voxel>("(struct of 12 bytes"),
          ObjectCalls::of<std::array<int, 2>>("(array of i32, length 2"),
          ObjectCalls::of<std::array<std::array<float, 2>, 3>>("(array of array of f32, layout"),
          ObjectCalls::of<std::array<std::array<float, 3>, 2>>("(array of array of f32, layout"),
          ObjectCalls::of<std::optional<int>>("(optional i32"),
          ObjectCalls::of<std::vector<int>>("(vector of i32"),
          ObjectCalls::of<std::vector<float>>("(vector of f32"),
          ObjectCalls::of<std::string>("(string of char"),
          ObjectCalls::of<std::vector<std::string>>("(vector of string of char"),
          ObjectCalls::of<std::optional<std::string>>("(optional string of char"),
          ObjectCalls::of<std::pair<int, float>>("(pair<i32, f32>"),
          ObjectCalls::of<std::pair<float, int>>("(pair<f32, i32>"),
          ObjectCalls::of<std::tuple<float, int, Sentence>>("(tuple<f32, i32, user-defined Codec>"),
          ObjectCalls::of<std::map<std::string, std::vector<Point>>>("(map<string, vector<struct>>, layout"),
          ObjectCalls::of<std::map<std::string, std::vector<Voxel>>>("(map<string, vector<struct>>, layout"),
          ObjectCalls::of<Nested<int, float>>("(tuple<char, char, char, ...>, layout"),
          ObjectCalls::of<Nested<float, int>>("(tuple<char, char, char, ...>, layout"),
          ObjectCalls::of<Sentence>("(user-defined Codec")};
}

TEST_CASE("a collective on objects of different types is a mismatch on every rank, which names them") {
  in_world(3, [](Group world) -> Task {
    const std::vector<ObjectCalls> types = different_types();
    for (std::size_t i = 0; i < types.size(); ++i) {
      const ObjectCalls& usual = types[i];
      const ObjectCalls& odd = types[(i + 1) % types.size()];
      const int odd_rank = static_cast<int>(i % 3);
      const CallKind kind = object_collectives[i % object_collectives.size()];
      const Group group = co_await world.new_group({0, 1, 2});
      co_await usual.collective(group, kind);
      co_await world.barrier();
      const std::string ending = co_await ending_of((world.rank() == odd_rank ? odd : usual).collective(group, kind));
      CHECK_SAYS(ending, "mismatch", "type of object", fmt::format("{}_object{}", name_of(kind), odd.name));
      CHECK_SAYS(ending, "mismatch", usual.name);
    }
  });
}

TEST_CASE("a receive of an object of another type is a mismatch, and leaves the group usable") {
  in_world(2, [](Group world) -> Task {
    const std::vector<ObjectCalls> types = different_types();
    for (const ObjectCalls& sent : types) {
      for (const ObjectCalls& wanted : types) {
        if (world.rank() == 0) {
          co_await sent.send(world);
        } else if (&sent == &wanted) {
          co_await wanted.receive(world);
        } else {
          CHECK_SAYS(co_await ending_of(wanted.receive(world)),
                     "mismatch {0, 1}: the ranks disagree on the type of object", "send_object" + sent.name,
                     "recv_object" + wanted.name);
        }
      }
    }
    co_await try_out(world);
  });
}

TEST_CASE("types that differ only in name match") {
  in_world(2, [](Group world) -> Task {
    if (world.rank() == 0) {
      world.broadcast_object(7L, 0).wait();
      world.broadcast_object(Point{1, 2}, 0).wait();
    } else {
      CHECK(world.broadcast_object(0LL, 0).wait() == 7);
      CHECK(world.broadcast_object(Position{}, 0).wait().north == 2);
    }
    co_return;
  });
}

TEST_CASE("standard containers travel, and may hold a view that is received as a string") {
  in_world(2, [](Group world) -> Task {
    using Table = std::map<std::string, std::optional<std::pair<int, std::string>>>;
    Table own;
    own["none"];
    own["rank"].emplace(world.rank(), "here");
    const std::vector<Table> all = co_await world.all_gather_object(own);
    CHECK((all[world.rank()] == own));
    CHECK(all[1].at("rank").value_or(std::pair(0, "")).first == 1);

    const Work sent = world.send_object(std::pair(7, std::string_view("seven")), 1 - world.rank());
    const auto message = co_await world.recv_object<std::pair<int, std::string>>(any_source);
    co_await sent;
    CHECK(message.value.second == "seven");
  });
}

TEST_CASE("an object may be sent as a view or as bytes, and received as bytes") {
  in_world(2, [](Group world) -> Task {
    const std::string text = "all together";
    ObjectWriter out(100);
    out.write(text);
    const std::vector<std::byte> bytes = out.take();
    if (world.rank() == 0) {
      const std::vector<std::string_view> views(2, text);
      co_await world.send_object(views, 1);
      co_await world.send_object(views[0], 1);
      co_await world.send(bytes, 1);
      for (int i = 0; i < 2; ++i) co_await world.send_object(text, 1);
      co_return;
    }
    CHECK((world.recv_object<std::vector<std::string>>(0).wait().value == std::vector(2, text)));
    for (int i = 0; i < 2; ++i) CHECK(world.recv_object<std::string>(0).wait().value == text);
    CHECK((world.recv_tensor(0).wait().value.to_vector<std::byte>() == bytes));
    std::vector<std::byte> buffer(bytes.size());
    co_await world.recv(buffer, 0);
    CHECK(ObjectReader(buffer).read<std::string>() == text);
  });
}

/// Short words and long ones, so that writes start pieces, fill them and overrun them.
Sentence long_sentence(int rank) {
  Sentence sentence;
  for (int i = 0; i < 300; ++i) {
    const std::vector<char> letters =
        sample(rank + i, {i % 97 == 50 ? 150'001 + rank : i * 7}, dtype_of<char>).to_vector<char>();
    sentence.words.emplace_back(letters.begin(), letters.end());
  }
  return sentence;
}

TEST_CASE("an object that outgrows its buffer many times arrives whole, and counts against the limit as a whole") {
  const auto program = [](Group world) -> Task {
    const std::vector<Sentence> all{long_sentence(0), long_sentence(1), long_sentence(2)};
    const Sentence& own = all[world.rank()];
    CHECK((world.broadcast_object(own, 1).wait().words == all[1].words));
    CHECK((world.scatter_object(all, 2).wait().words == own.words));
    CHECK((world.all_gather_object(own).wait().at(2).words == all[2].words));
    const Work sent = world.send_object(own, (world.rank() + 1) % 3);
    const Message<Sentence> message = co_await world.recv_object<Sentence>(any_source);
    co_await sent;
    CHECK((message.value.words == all[message.source].words));
    CHECK_REFUSED(exhausted, "max_object_bytes=1000000", world.all_gather_object(all));

    ObjectWriter out(1'000'000);
    out.write(own);
    const std::vector<std::byte> bytes = out.take();
    CHECK((ObjectReader(bytes).read<Sentence>().words == own.words));
    CHECK(out.take().empty());
  };
  in_world(3, program, {.max_object_bytes = 1'000'000});
}

}  // namespace
}  // namespace tutti::test
