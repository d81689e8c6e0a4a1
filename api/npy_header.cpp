#include "api/npy_header.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <string_view>

#include "dsl/syntax.h"
#include "dsl/text.h"
#include "tc/error.h"

namespace tc::api {
namespace {

using dsl::Type;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = size_t{1} << 20;

/// As in `f4`: NumPy's kind and size.
std::string descriptor_of(Type type) {
  if (type == Type::boolean) return "b1";
  if (type == Type::bfloat16) return "V2";
  if (type == Type::float8_e4m3) return "V1";
  if (is_complex(type)) return fmt::format("c{}", size_in_bytes(type));
  if (is_floating(type)) return fmt::format("f{}", size_in_bytes(type));
  return fmt::format("{}{}", is_unsigned(type) ? 'u' : 'i', size_in_bytes(type));
}

Type type_with_code(std::string_view code) {
  for (const Type type : dsl::all_types()) {
    if (descriptor_of(type) == code) return type;
  }

  if (code.starts_with('O')) throw ArgumentError("holds pickled Python objects, not numbers");
  if (code.starts_with('U') || code.starts_with('S')) throw ArgumentError("holds strings, not numbers");
  throw ArgumentError(fmt::format("holds elements of NumPy's type `{:.20}`, which the language lacks", code));
}

/// Reads the Python literal of a header's dictionary.
class DictionaryReader {
 public:
  explicit DictionaryReader(std::string_view text) : rest_(text) {}

  NpyHeader read() {
    std::set<std::string_view> missing{"descr", "fortran_order", "shape"};
    expect("{");
    read_items("}", [&] {
      const std::string_view key = read_string();
      if (missing.erase(key) == 0) fail("one each of descr, fortran_order and shape");
      expect(":");
      if (key == "descr") read_type();
      if (key == "fortran_order") read_order();
      if (key == "shape") read_shape();
    });
    if (!missing.empty()) fail(*missing.begin());
    return header_;
  }

 private:
  [[noreturn]] static void fail(std::string_view expected) {
    throw ArgumentError(fmt::format("has a damaged header: expected {}", expected));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("`{}`", token));
  }

  void read_items(std::string_view closer, const auto& read_item) {
    while (!accept(closer)) {
      read_item();
      if (!accept(",")) return expect(closer);
    }
  }

  std::string_view read_string() {
    const bool is_single = accept("'");
    const size_t end =
        is_single || accept("\"") ? rest_.find(is_single ? '\'' : '"') : std::string_view::npos;
    if (end == std::string_view::npos) fail("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void read_type() {
    if (accept("[")) throw ArgumentError("holds records; save each field as an array of its own");
    std::string_view code = read_string();
    header_.is_big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    header_.type = type_with_code(code);
  }

  void read_order() {
    header_.is_column_major = accept("True");
    if (!header_.is_column_major) expect("False");
  }

  void read_shape() {
    expect("(");
    read_items(")", [&] {
      int64_t extent = -1;
      const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent).ptr;
      if (extent < 0) fail("an extent from 0 to 2^63 - 1");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 marked its long integers.
      header_.shape.push_back(extent);
    });
    if (header_.shape.size() > dsl::kMaxRank) {
      throw ArgumentError(fmt::format("has rank {}; the limit is {}", header_.shape.size(), dsl::kMaxRank));
    }
  }

  std::string_view rest_;
  NpyHeader header_;
};

std::string read_up_to(std::istream& stream, size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(stream.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

std::string read_exactly(std::istream& stream, size_t count) {
  std::string bytes = read_up_to(stream, count);
  if (bytes.size() < count) throw ArgumentError("is cut short inside its header");
  return bytes;
}

void read_magic(std::istream& stream) {
  const std::string magic = read_up_to(stream, kMagic.size());
  if (magic.empty()) throw ArgumentError("is empty");
  if (magic.starts_with("PK\3\4")) {
    throw ArgumentError("is an archive such as .npz or .pt; save one array with numpy.save");
  }
  if (!kMagic.starts_with(magic)) throw ArgumentError("is not a .npy file; save the array with numpy.save");
}

}  // namespace

NpyHeader read_npy_header(std::istream& stream) {
  read_magic(stream);
  const std::string version = read_exactly(stream, 2);
  const int major = static_cast<uint8_t>(version[0]);
  if (major < 1 || major > 3) {
    throw ArgumentError(fmt::format("has .npy version {}; versions 1 to 3 can be read", major));
  }
  const std::string digits = read_exactly(stream, major == 1 ? 2 : 4);
  size_t length = 0;
  for (size_t d = 0; d < digits.size(); ++d) length |= size_t{static_cast<uint8_t>(digits[d])} << (8 * d);
  if (length > kMaxHeaderBytes) {
    throw ArgumentError(fmt::format("has a damaged header, which claims a length of {} bytes", length));
  }
  return DictionaryReader(read_exactly(stream, length)).read();
}

std::string format_npy_header(Type type, const dsl::Shape& shape) {
  constexpr size_t kPreambleBytes = kMagic.size() + 4;
  constexpr size_t kAlignmentBytes = 64;
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_in_bytes(type) == 1 ? '|' : '<', descriptor_of(type),
                                 dsl::join(shape, ", "), shape.size() == 1 ? "," : "");
  text.append(kAlignmentBytes - 1 - (kPreambleBytes + text.size()) % kAlignmentBytes, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() % 256),
                                       static_cast<char>(text.size() / 256)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace tc::api
