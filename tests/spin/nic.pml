/* Two ranks on a NIC: their streams, their arming threads and each item of deferred work.
 * Channel c goes from rank c to the other. Rank 0 sends alone, or the two exchange. */

#define STARTS 3

mtype = { STANDARD, READY, ALTERNATING };

/* Only init writes these. `local` tells Spin that reading them commutes with every step. */
local mtype mode;
local bool is_exchange;
local bool rings_itself;  /* a later round or a pipe, where no end follows the queue's trigger */
local bool is_pipe;       /* each start here is then one piece, and all are one message */
local byte writes;        /* for each start */
local byte spare;         /* trigger slots beyond those that match reserves */

typedef End { byte armed, flag, counter };
End sender[2], receiver[2];  /* by channel */
byte cue[2];                 /* by rank: its queue's counter */
byte occupied[2];            /* by rank: items that are armed and have not landed */

/* The parts of a message hold the number of its start. 0 is the user's own data, or nothing. */
byte source[2];
typedef Buffer { byte part[4] };
Buffer target[2];
byte started[2], finished[2];  /* by channel: the receiver's starts, and those that it has used */
#define place(start, write) ((mode == ALTERNATING -> (start - 1) % 2 : 0) * 2 + write)

#define has_channel(c) (c == 0 || is_exchange)
#define has_handshake (mode == STANDARD)
#define send_rings (rings_itself || has_handshake)

/* Budget, and End::repay_finished */
#define send_slots(c) (has_channel(c) -> writes + 1 : 0)
#define receive_slots(c) (has_channel(c) && has_handshake -> 1 : 0)
#define open_sends(c) (sender[c].armed - sender[c].flag)
#define open_receives(c) (receiver[c].armed - (receiver[c].flag - 1))
#define loans(open) (open > 1 -> open - 1 : 0)
#define reserved(r) (send_slots(r) + receive_slots(1 - r))
#define borrowed(r) \
  (loans(open_sends(r)) * send_slots(r) + loans(open_receives(1 - r)) * receive_slots(1 - r))

/* End::arm_transfer */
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

/* End::arm_operation. Items land in any order that their thresholds allow, and keep their
 * slots until then. */
#define permissions (send_rings + has_handshake)
#define before ((start - 1) * (permissions + writes))
#define is_released \
  (permissions > 0 -> sender[c].counter >= before + permissions : cue[c] >= start)
#define is_delivered \
  (writes > 0 -> sender[c].counter >= before + permissions + writes : is_released)

#define fire(end, rank, condition) end.armed >= start && condition; occupied[rank]--
#define receive_has_rung ((rings_itself -> receiver[c].counter : cue[1 - c]) >= start)

proctype ClearToSend(bit c; byte start) {
  d_step { fire(receiver[c], 1 - c, receive_has_rung); sender[c].counter++ }
}

proctype Write(bit c; byte start, write) {
  d_step {
    fire(sender[c], c, is_released);
    assert(!has_handshake || started[c] == start);
    assert(target[c].part[place(start, write)] == 0);
    target[c].part[place(start, write)] = source[c]
  }
  sender[c].counter++
}

proctype Fetch(bit c; byte start) {
  byte old;
  d_step { fire(sender[c], c, is_delivered); old = receiver[c].flag; receiver[c].flag++ }
  d_step { sender[c].flag = old; old = 0 }
}

/* The lanes that End::connect makes, started as one batch. */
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
      if :: rings_itself -> receiver[from].counter++ :: else -> cue[rank]++ fi
    }

    if
    :: has_channel(from) ->
       d_step {
         receiver[from].flag - 1 >= start;  /* gate */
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
    if :: spare = 0 :: spare = 6 fi;
    for (c : 0 .. 1) {
      receiver[c].flag = 1;
      run Stream(c);
      run Armer(c);
      for (start : 1 .. (has_channel(c) -> STARTS : 0)) {
        if :: has_handshake -> run ClearToSend(c, start) :: else fi;
        for (write : 0 .. writes - 1) { run Write(c, start, write) }
        run Fetch(c, start)
      }
    }
  }
}
