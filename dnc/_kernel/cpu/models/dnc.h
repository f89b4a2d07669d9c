// The memory of memory/dnc.py. Its contents are the words, then each write head's link matrix.
#pragma once

#include "link.h"
#include "memory.h"
#include "usage.h"

namespace dnc {

class DNCMemory : public Memory {
 public:
  DNCMemory(const Config& c, const Storage& storage)
      : c_(c),
        s_(c),
        reads_(c.num_read_heads),
        writes_(c.num_write_heads),
        links_(c.temporal_links ? writes_ : 0),
        modes_(2 * links_),
        // The interface's fields, in order:
        write_memory_(c, storage, fields, kIdentity),
        free_gate_(fields.add(reads_, 1, kGate)),
        allocation_gate_(fields.add(writes_, 1, kSigmoid)),
        write_gate_(fields.add(writes_, 1, kGate)),
        write_content_(c, storage, fields, writes_, kIdentity),
        read_fields_(fields.width()),
        read_content_(c, storage, fields, reads_, kIdentity),
        read_mode_(links_ ? fields.add(reads_, modes_ + 1, kSoftmax) : 0),
        link_sharpness_(c.link_sharpening ? fields.add(modes_, reads_, kOneplus) : 0),
        allocation_(c, storage) {
    fields.gate_threshold = float(c.gate_threshold);
    content_rows = s_.word + links_ * link_rows(s_.slots);
    auto taped = [&](Index heads) { return storage.tape.table(storage.rows, heads, s_.slots); };
    retained_ = taped(1), usage_ = taped(writes_), write_weights_ = taped(writes_);
    precedence_ = taped(links_), followed_ = taped(modes_ * reads_);
    sharpened_ = c.link_sharpening ? taped(modes_ * reads_) : followed_;
    read_weights_ = links_ ? taped(reads_) : read_content_.weights;

    auto carried = [&](Index heads) {
      return storage.scratch.table(storage.sequences, heads, s_.slots);
    };
    d_usage_ = carried(1), d_precedence_ = carried(links_);
    d_write_weights_ = carried(writes_), d_read_weights_ = carried(reads_);

    auto work = [&](Index rows) { return storage.scratch.rows(rows, s_.slots); };
    d_content_ = work(std::max(reads_, writes_)), d_followed_ = work(modes_ * reads_);
    d_rows_ = work(reads_ + 1), d_retained_ = work(1), d_allocation_ = work(1), d_taken_ = work(1);
    tiles_ = work(8), wiped_ = work(c.deallocation ? s_.word : 0);
  }

  void initial_contents(Rows contents) const override { contents.zero(content_rows); }

  void initial_state() const override {
    for (Table table : {usage_, write_weights_, precedence_, read_weights_}) table.zero();
  }

  void step(Step t, const float* gates, Rows before, Rows after, float* read_words) const override {
    Vec* retained = retained_[t.row].lanes();
    retention(s_, reads_, gates + free_gate_, read_weights_[t.previous], retained);
    update_usage(s_, writes_, usage_[t.previous].lanes(), write_weights_[t.previous], retained,
                 usage_[t.row].lanes());

    if (are_shut(gates + write_gate_, writes_)) write_weights_[t.row].zero(writes_);
    else write_weighting(t, gates, before);
    write_memory(t, gates, before, after);

    read_content_.forward(t.row, gates, after);
    if (links_) follow_links(t, before, after), read_weighting(t, gates);
    read_memory(s_, reads_, after, read_weights_[t.row], read_words);
  }

  void replay(Step t, const float* gates, Rows before, Rows after) const override {
    write_memory(t, gates, before, after);
  }

  DNC_FLAT void replay_links(const Trail& steps, Rows after) const override {
    const Shape s = s_;
    for (Index k = 0; k < links_; ++k) {
      const LinkTrail trail = link_trail(steps, k);
      const Rows current = link(after, k);
      trail.with_count([&](auto count) {
        for (Index i = 0; i < s.slots; i += 4) trail.replay<count>(s, i, current);
      });
    }
  }

  void list_leaves(std::vector<Leaf>& leaves) const override {
    leaves.push_back({Leaf::kWords, s_.slots, s_.word});
    leaves.push_back(Leaf::on_tape(usage_, d_usage_, s_.slots));
    if (links_) {
      leaves.push_back({Leaf::kLinks, links_ * s_.slots, s_.slots, s_.word});
      leaves.push_back(Leaf::on_tape(precedence_, d_precedence_, s_.slots));
    }
    leaves.push_back(Leaf::on_tape(write_weights_, d_write_weights_, s_.slots));
    leaves.push_back(Leaf::on_tape(read_weights_, d_read_weights_, s_.slots));
  }

  void step_backward(Step t, const Trail& trail, const float* gates, Rows before, Rows after,
                     const float* d_read_words, float* d_gates, Rows d_contents) const override {
    const Rows d_reads = d_read_weights_[t.sequence], d_writes = d_write_weights_[t.sequence];
    read_memory_backward(s_, reads_, after, read_weights_[t.row], d_read_words, d_reads,
                         d_contents);
    if (links_) read_weighting_backward(t, gates, d_gates);
    read_content_.backward(t.row, gates, after, links_ ? d_content_ : d_reads, d_gates, d_contents);
    d_reads.zero(reads_);  // from here on, the gradient of the step before
    follow_links_backward(t, trail, after, d_contents);

    const bool writes = !are_shut(gates + write_gate_, writes_);
    if (!writes) std::fill_n(d_gates, read_fields_, 0.f);
    else
      write_memory_.backward(gates, write_weights_[t.row], deallocate(t, gates, before, wiped_),
                             d_gates, d_writes, d_contents);
    deallocate_backward(t, gates, before, d_contents);
    if (writes) write_weighting_backward(t, gates, before, d_gates, d_contents);

    update_usage_backward(s_, writes_, usage_[t.previous].lanes(), write_weights_[t.previous],
                          retained_[t.row].lanes(), d_usage_[t.sequence].lanes(), d_writes,
                          d_retained_.lanes());
    if (c_.stop_usage_gradient) d_writes.zero(writes_);
    retention_backward(s_, reads_, gates + free_gate_, read_weights_[t.previous],
                       d_retained_.lanes(), d_gates + free_gate_, d_reads);
  }

 private:
  Rows link(Rows contents, Index head) const {
    return contents.from(s_.word + head * link_rows(s_.slots));
  }

  // Gates that are shut change nothing and pass no gradient, so the work behind them is skipped.
  static bool are_shut(const float* gates, Index count) {
    return std::all_of(gates, gates + count, [](float gate) { return gate == 0; });
  }

  bool wipes(const float* gates) const {
    return c_.deallocation && !are_shut(gates + free_gate_, reads_);
  }

  void write_memory(Step t, const float* gates, Rows before, Rows after) const {
    const Rows kept = deallocate(t, gates, before, after);
    if (!are_shut(gates + write_gate_, writes_))
      write_memory_.forward(gates, write_weights_[t.row], kept, after);
    else if (kept.data != after.data) copy(after.data, kept.data, s_.word * kept.stride);
  }

  // Returns the words that the write starts from: `wiped` if any are freed, or else `memory`.
  Rows deallocate(Step t, const float* gates, Rows memory, Rows wiped) const {
    if (!wipes(gates)) return memory;
    const Vec* retained = retained_[t.row].lanes();
    for (Index w = 0; w < s_.word; ++w)
      for (Index j = 0; j < s_.n; ++j) wiped.lanes(w)[j] = memory.lanes(w)[j] * retained[j];
    return wiped;
  }

  void deallocate_backward(Step t, const float* gates, Rows memory, Rows d_memory) const {
    d_retained_.zero();
    if (!wipes(gates)) return;
    const Vec* retained = retained_[t.row].lanes();
    Vec* d_retained = d_retained_.lanes();
    for (Index w = 0; w < s_.word; ++w)
      for (Index j = 0; j < s_.n; ++j) {
        d_retained[j] += d_memory.lanes(w)[j] * memory.lanes(w)[j];
        d_memory.lanes(w)[j] *= retained[j];
      }
  }

  // Row k of `usage_` is the usage as head k sees it.
  void write_weighting(Step t, const float* gates, Rows memory) const {
    write_content_.forward(t.row, gates, memory);
    const Rows usage = usage_[t.row];
    for (Index k = 0; k < writes_; ++k) {
      const float allocate = gates[allocation_gate_ + k], write = gates[write_gate_ + k];
      const Vec *a = allocation_.weights[t.row].lanes(k), *u = usage.lanes(k);
      Vec* w = write_weights_[t.row].lanes(k);
      allocation_.forward(t.row, k, usage[k]);
      interpolate(s_, a, write_content_.weights[t.row].lanes(k), allocate, w);
      for (Index j = 0; j < s_.n; ++j) w[j] *= write;
      if (k + 1 == writes_) break;
      for (Index j = 0; j < s_.n; ++j)
        usage.lanes(k + 1)[j] = u[j] + (1 - u[j]) * (allocate * write) * a[j];
    }
  }

  void write_weighting_backward(Step t, const float* gates, Rows memory, float* d_gates,
                                Rows d_memory) const {
    Vec *d_a = d_allocation_.lanes(), *d_taken = d_taken_.lanes();
    d_taken_.zero();  // the gradient of the usage that the next head saw
    for (Index k = writes_; k--;) {
      const float allocate = gates[allocation_gate_ + k], write = gates[write_gate_ + k];
      const Vec *a = allocation_.weights[t.row].lanes(k), *u = usage_[t.row].lanes(k);
      const Vec* content = write_content_.weights[t.row].lanes(k);
      Vec *d = d_write_weights_[t.sequence].lanes(k), d_write{}, d_share{};
      for (Index j = 0; j < s_.n; ++j) {
        d_write += d[j] * (allocate * a[j] + (1 - allocate) * content[j]);
        d[j] *= write;
      }
      const float d_allocate =
          interpolate_backward(s_, a, content, allocate, d, d_a, d_content_.lanes(k));
      for (Index j = 0; j < s_.n; ++j) {
        d_share += d_taken[j] * (1 - u[j]) * a[j];
        d_a[j] += d_taken[j] * (1 - u[j]) * (allocate * write);
        d_taken[j] *= 1 - allocate * write * a[j];
      }
      d_gates[allocation_gate_ + k] = d_allocate + sum(d_share) * write;
      d_gates[write_gate_ + k] = sum(d_write + d_share * allocate);
      allocation_.backward(t.row, k, usage_[t.row][k], d_allocation_[0], d_taken_[0]);
    }
    add(d_usage_[t.sequence][0], d_taken_[0], s_.slots);
    write_content_.backward(t.row, gates, memory, d_content_, d_gates, d_memory);
  }

  // Row `mode * reads + head` of `followed_` is where a head gets to in a mode.
  DNC_FLAT void follow_links(Step t, Rows before, Rows after) const {
    const Shape s = s_;
    const Index heads = reads_;
    followed_[t.row].zero(modes_ * reads_);
    for (Index k = 0; k < links_; ++k) {
      const Rows old = link(before, k), current = link(after, k);
      const LinkUpdate update = link_update(t, k);
      const Directions to = directions(read_weights_[t.previous], followed_[t.row], k);
      for (Index i = 0; i < s.slots; i += 4) follow_link(s, heads, i, old, update, current, to);
      update_precedence(s, update.precedence.lanes(), update.writes.lanes(),
                        precedence_[t.row].lanes(k));
    }
  }

  DNC_FLAT void follow_links_backward(Step t, const Trail& steps, Rows after,
                                      Rows d_contents) const {
    const Shape s = s_;
    const Index heads = reads_;
    const Rows reads = read_weights_[t.previous], d_reads = d_read_weights_[t.sequence];
    for (Index k = 0; k < links_; ++k) {
      const LinkTrail trail = link_trail(steps, k);
      const LinkUpdate update = link_update(t, k);
      const Rows d_link = link(d_contents, k);
      const LinkGradient d{
          directions(d_reads, d_followed_, k),
          {d_precedence_[t.sequence].from(k), d_write_weights_[t.sequence].from(k)},
          d_rows_,
          kRemakesLinks ? Rows{tiles_[0], 0} : trail.link,
          kRemakesLinks ? Rows{tiles_[4], 0} : link(after, k)};
      update_precedence_backward(s, update.precedence.lanes(), update.writes.lanes(),
                                 d.update.precedence.lanes(), d.update.writes.lanes());
      trail.with_count([&](auto count) {
        for (Index i = 0; i < s.slots; i += 4)
          follow_link_backward<count>(s, heads, i, trail, reads, d_link, d);
      });
      d.add_rows(s, heads);
    }
  }

  Directions directions(Rows reads, Rows followed, Index head) const {
    return {reads, followed.from((links_ + head) * reads_), followed.from(head * reads_)};
  }

  LinkUpdate link_update(Step t, Index head) const {
    return {precedence_[t.previous].from(head), write_weights_[t.row].from(head)};
  }

  LinkTrail link_trail(const Trail& trail, Index head) const {
    LinkTrail own{link(trail.contents, head), {}, trail.count};
    for (int n = 0; n < trail.count; ++n) own.updates[n] = link_update(trail.steps[n], head);
    return own;
  }

  void read_weighting(Step t, const float* gates) const {
    if (c_.link_sharpening)
      sharpen(s_, modes_ * reads_, followed_[t.row], gates + link_sharpness_, 0, sharpened_[t.row]);
    for (Index h = 0; h < reads_; ++h) {
      const float* mode = gates + read_mode_ + h * (modes_ + 1);
      const Vec* content = read_content_.weights[t.row].lanes(h);
      Vec* w = read_weights_[t.row].lanes(h);
      for (Index j = 0; j < s_.n; ++j) w[j] = mode[modes_] * content[j];
      for (Index m = 0, at = h; m < modes_; ++m, at += reads_) {
        const Vec* followed = sharpened_[t.row].lanes(at);
        for (Index j = 0; j < s_.n; ++j) w[j] += mode[m] * followed[j];
      }
    }
  }

  // Sets `d_content_` and `d_followed_`.
  void read_weighting_backward(Step t, const float* gates, float* d_gates) const {
    for (Index h = 0; h < reads_; ++h) {
      const Vec* d = d_read_weights_[t.sequence].lanes(h);
      auto share = [&](Index m, const Vec* source, Vec* d_source) {
        const Index field = read_mode_ + h * (modes_ + 1) + m;
        d_gates[field] = dot(d, source, s_.n);
        for (Index j = 0; j < s_.n; ++j) d_source[j] = gates[field] * d[j];
      };
      share(modes_, read_content_.weights[t.row].lanes(h), d_content_.lanes(h));
      for (Index m = 0, at = h; m < modes_; ++m, at += reads_) {
        share(m, sharpened_[t.row].lanes(at), d_followed_.lanes(at));
        if (c_.link_sharpening)
          d_gates[link_sharpness_ + at] =
              sharpen_backward(s_, followed_[t.row].lanes(at), gates[link_sharpness_ + at],
                               sharpened_[t.row].lanes(at), d_followed_.lanes(at));
      }
    }
  }

  // Members are built in this order, so those that add fields stand in the fields' order.
  Config c_;
  Shape s_;
  Index reads_, writes_, links_, modes_;
  WriteMemory write_memory_;
  Index free_gate_, allocation_gate_, write_gate_;
  ContentWeights write_content_;
  Index read_fields_;  // where they begin
  ContentWeights read_content_;
  Index read_mode_, link_sharpness_;
  Allocation allocation_;
  Table retained_, usage_, write_weights_, precedence_, followed_, sharpened_, read_weights_;
  Table d_usage_, d_precedence_, d_write_weights_, d_read_weights_;
  Rows d_content_, d_followed_, d_rows_, d_retained_, d_allocation_, d_taken_, tiles_, wiped_;
};

}  // namespace dnc
