/* Two ranks on a NIC: their streams, their arming threads and each item of deferred work.
 * Channel c goes from rank c to the other. Rank 0 sends alone, or the two exchange.
 * Any one write may be lost. The job may then stop, but no stream may pass that message. */

#define STARTS 3

mtype = { STANDARD, READY, ALTERNATING };

/* Only init writes these. `local` tells Spin that reading them commutes with every step. */
local mtype mode;
local bool is_exchange;
local bool rings_itself;  /* a later round or a pipe, where no end follows the queue's trigger */
local bool is_pipe;       /* each start here is then one piece, and all are one message */
local byte writes;        /* for each start */
local byte spare;         /* trigger slots beyond those that match reserves */

typedef Sender { byte armed, flag, counter };
typedef Receiver { byte armed, flag[2], arrivals[2], counter[2] };  /* by bank */
Sender sender[2];            /* by channel */
Receiver receiver[2];
byte cue[2];                 /* by rank: its queue's counter */
byte occupied[2];            /* by rank: items that are armed and have not landed */
byte streams_ended;
bool is_lost;

/* The parts of a message hold the number of its start. 0 is the user's own data, or nothing. */
byte source[2];
typedef Buffer { byte part[4] };
Buffer target[2];
byte started[2], finished[2];  /* by channel: the receiver's starts, and those that it has used */
#define place(start, write) ((mode == ALTERNATING -> (start - 1) % 2 : 0) * 2 + write)

#define has_channel(c) (c == 0 || is_exchange)
#define has_handshake (mode == STANDARD)
#define send_rings (rings_itself || has_handshake)
#define receive_rings (rings_itself && has_handshake)
#define raises_own_flag (writes > 0)
#define banks (mode == ALTERNATING && writes > 0 -> 2 : 1)
#define bank ((start - 1) % banks)

/* Budget, and Port::repay_finished */
#define send_slots(c) (has_channel(c) -> writes + 1 : 0)
#define receive_slots(c) (has_channel(c) -> has_handshake + raises_own_flag : 0)
#define first_due(c) \
  (receiver[c].flag[banks - 1] < receiver[c].flag[0] -> receiver[c].flag[1] : receiver[c].flag[0])
#define open_sends(c) (sender[c].armed - sender[c].flag)
#define open_receives(c) (receiver[c].armed + 1 - first_due(c))
#define loans(open) (open > 1 -> open - 1 : 0)
#define reserved(r) (send_slots(r) + receive_slots(1 - r))
#define borrowed(r) \
  (loans(open_sends(r)) * send_slots(r) + loans(open_receives(1 - r)) * receive_slots(1 - r))

/* Port::arm_transfer */
#define arm(end, open, slots) d_step { \
  slots == 0 || open == 0 || 2 * (borrowed(rank) + slots) <= spare; \
  end.armed = end.armed + (slots > 0); \
  occupied[rank] = occupied[rank] + slots; \
  assert(occupied[rank] <= reserved(rank) + spare) \
}

/* Engine::arm: in the queue's order, and at any distance behind the stream or ahead of it. */
proctype Armer(bit rank) {
  byte start;
  for (start : 1 .. STARTS) {
    arm(sender[rank], open_sends(rank), send_slots(rank));
    arm(receiver[1 - rank], open_receives(1 - rank), receive_slots(1 - rank))
  }
}

/* Port::arm_send and arm_receive. Items land in any order that their thresholds allow, and keep
 * their slots until then. */
#define permissions (send_rings + has_handshake)
#define before ((start - 1) * (permissions + writes))
#define is_released \
  (permissions > 0 -> sender[c].counter >= before + permissions : cue[c] >= start)
#define is_over (writes > 0 -> sender[c].counter >= before + permissions + writes : is_released)

#define earlier ((start - 1) / banks * (receive_rings + (raises_own_flag -> writes + 2 : 0)))
#define has_rung (receive_rings -> receiver[c].counter[0] > earlier : cue[1 - c] >= start)
#define has_landed (receiver[c].counter[bank] >= earlier + receive_rings + writes + 1)

#define fire(end, rank, condition) end.armed >= start && condition; occupied[rank]--

proctype ClearToSend(bit c; byte start) {
  d_step { fire(receiver[c], 1 - c, has_rung); sender[c].counter++ }
}

/* The receiver's counter has it before its memory does. The sender's counts a failure too. */
proctype Write(bit c; byte start, write) {
  if
  :: d_step { fire(sender[c], c, is_released); receiver[c].counter[bank]++ }
     d_step {
       assert(!has_handshake || started[c] == start);
       assert(target[c].part[place(start, write)] == 0);
       target[c].part[place(start, write)] = source[c]
     }
  :: d_step { fire(sender[c], c, is_released && !is_lost); is_lost = true }
  fi;
  sender[c].counter++
}

proctype Fetch(bit c; byte start) {
  byte old;
  d_step {
    fire(sender[c], c, is_over);
    old = receiver[c].arrivals[bank];
    receiver[c].arrivals[bank] = old + banks;
    if
    :: raises_own_flag -> receiver[c].counter[bank]++
    :: else -> receiver[c].flag[0]++
    fi
  }
  d_step { sender[c].flag = old; old = 0 }
}

proctype RaiseFlag(bit c; byte start) {
  d_step {
    fire(receiver[c], 1 - c, has_landed);
    receiver[c].flag[bank] = receiver[c].flag[bank] + banks
  }
  receiver[c].counter[bank]++
}

/* The lanes that Port::connect makes, started as one batch. */
proctype Stream(bit rank) {
  bit from = 1 - rank;
  byte start, write;
  for (start : 1 .. STARTS) {
    if
    :: has_channel(rank) ->
       /* The user's promise; and the schedule's, which an exchange keeps by itself. */
       mode != READY || finished[rank] + 1 >= start;
       mode != ALTERNATING || is_exchange || finished[rank] + 2 >= start;
       !is_pipe || sender[rank].flag + 1 >= start;  /* gate */
       d_step { source[rank] = start; sender[rank].counter = sender[rank].counter + send_rings }
    :: else
    fi;
    d_step {
      started[from] = start;
      receiver[from].counter[0] = receiver[from].counter[0] + receive_rings;
      cue[rank] = cue[rank] + !rings_itself
    }

    if
    :: has_channel(from) ->
       d_step {
         receiver[from].flag[bank] - 1 >= start;  /* gate */
         for (write : 0 .. writes - 1) { assert(target[from].part[place(start, write)] == start) }
       }
       d_step {
         for (write : 0 .. writes - 1) { target[from].part[place(start, write)] = 0 }
         finished[from] = start
       }
    :: else
    fi;
    if
    :: has_channel(rank) && (!is_pipe || start == STARTS) ->
       d_step { sender[rank].flag >= start; source[rank] = 0 }  /* close */
    :: else
    fi
  }
  streams_ended++
}

init {
  byte c, start, write;
  atomic {
    if
    :: is_pipe = true; mode = STANDARD; rings_itself = true; writes = 1
    :: if :: mode = STANDARD :: mode = READY :: mode = ALTERNATING fi;
       if :: rings_itself = true :: skip fi;
       select (writes : 0 .. 2)
    :: is_exchange = true; writes = 1;
       if :: mode = STANDARD :: mode = ALTERNATING fi
    fi;
    if :: spare = 0 :: spare = 8 fi;
    for (c : 0 .. 1) {
      for (write : 0 .. 1) { receiver[c].flag[write] = write + 1; receiver[c].arrivals[write] = write + 1 }
      run Stream(c);
      run Armer(c);
      for (start : 1 .. (has_channel(c) -> STARTS : 0)) {
        if :: has_handshake -> run ClearToSend(c, start) :: else fi;
        for (write : 0 .. writes - 1) { run Write(c, start, write) }
        if :: raises_own_flag -> run RaiseFlag(c, start) :: else fi;
        run Fetch(c, start)
      }
    }
  }
  /* Once nothing moves. This stands for Spin's own check of the end states. */
  timeout;
  assert(is_lost || streams_ended == 2 && occupied[0] + occupied[1] == 0)
}
