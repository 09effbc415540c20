#include "recording/recording.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"

namespace hwtrace::recording {
namespace {

template <typename T>
void sort_by_time(std::vector<T>& items) {
  if (!std::ranges::is_sorted(items, {}, &T::time)) std::ranges::stable_sort(items, {}, &T::time);
}

}  // namespace

Ticks GuestClock::host_ticks(Ticks guest) const {
  const Ticks scaled = guest - static_cast<Ticks>(offset);
  if (scale == 1) return scaled;
  // Only a TSC packet's 56 bits count, and a long double holds them exactly.
  const long double ticks = static_cast<long double>(scaled & low_bits(56)) / scale;
  return static_cast<Ticks>(std::min(std::round(ticks), 0x1p63L));
}

std::string_view Recording::keep(std::string text) {
  const auto kept = std::make_shared<const std::string>(std::move(text));
  storage.push_back(kept);
  return *kept;
}

const Note* Recording::note(NoteKind wanted) const {
  const auto found = std::find_if(notes.rbegin(), notes.rend(),
                                  [&](const Note& note) { return note.kind == wanted; });
  return found == notes.rend() ? nullptr : &*found;
}

void Recording::sort_sideband() {
  sort_by_time(changes);
  sort_by_time(switches);
  sort_by_time(notes);
}

}  // namespace hwtrace::recording
