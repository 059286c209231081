#include "stream/gpu/sampler.hpp"

namespace ms::gpu {

void Sampler::adopt(const Image& image) {
  if (!image.program().label.peers.empty()) images_[&image] = {image.finishes()};
}

void Sampler::release(const Image& image) {
  const auto known = images_.find(&image);
  if (known == images_.end()) return;
  sample(image, known->second);
  end(image, known->second, false);
  images_.erase(known);
}

void Sampler::sample() {
  for (auto& [image, seen] : images_) sample(*image, seen);
}

void Sampler::sample(const Image& image, Seen& seen) {
  const trace::Label& label = image.program().label;
  const std::uint64_t starts = image.starts();
  const std::uint64_t finishes = image.finishes();
  if (finishes >= seen.step) end(image, seen, true);
  if (starts > seen.step) {
    const bool is_in_flight = finishes < starts;
    end(image, seen, true);
    track_.recorder().note_unseen(starts - seen.step - (is_in_flight ? 1 : 0));
    seen = {starts, is_in_flight ? track_.begin_request(label, starts) : trace::kNoSlot};
  }
  if (seen.span != trace::kNoSlot && awaited_ == nullptr && image.waits() == seen.step) {
    awaited_ = &image;
    track_.begin_wait(label, seen.step, label.peers.size() == 1 ? label.peers[0] : trace::kNobody);
  }
}

void Sampler::end(const Image& image, Seen& seen, bool is_finished) {
  if (seen.span == trace::kNoSlot) return;
  track_.end(std::exchange(seen.span, trace::kNoSlot), is_finished);
  if (awaited_ != &image) return;
  awaited_ = nullptr;
  track_.end_wait(is_finished);
}

}  // namespace ms::gpu
