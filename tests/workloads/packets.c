/* Sends one UDP packet itself, and has a timer in the kernel send an IGMP report. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>
#define KEEP __attribute__((noinline, noipa))
static volatile int sink;

KEEP void announce(int udp) {
  struct sockaddr_in discard = {AF_INET, htons(9), {inet_addr("127.0.0.1")}};
  sink += sendto(udp, "hello", 5, 0, (struct sockaddr *)&discard, sizeof discard);
}

int main(void) {
  /* Neither a thread nor the traffic of our start may come between the call and its packet. */
  if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){10})) return 1;
  int udp = socket(AF_INET, SOCK_DGRAM, 0);
  sink += open("/no/such file", O_RDONLY);
  usleep(50000);
  announce(udp);
  struct ip_mreq group = {{inet_addr("239.1.2.3")}, {inet_addr("10.0.2.15")}};
  if (setsockopt(udp, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group)) return 1;
  usleep(200000);
  return 0;
}
