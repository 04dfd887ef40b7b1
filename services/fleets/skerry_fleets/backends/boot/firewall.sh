# For a provider whose own firewall cannot be set for one machine: `firewall.sh PORT SOURCE...`.
set -e
port=$1
shift

close() {
    tables=$1
    "$tables" -N SKERRY 2>/dev/null || "$tables" -F SKERRY
    for device in lo docker0 br-+; do "$tables" -A SKERRY -i "$device" -j RETURN; done
    "$tables" -A SKERRY -m conntrack --ctstate ESTABLISHED,RELATED -j RETURN
    "$tables" -A SKERRY -p "$2" -j RETURN
    "$tables" -A SKERRY -p udp --dport "$3" -j RETURN # DHCP
    "$tables" -A SKERRY -j DROP
}

close iptables icmp 68
for private in 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16; do
    iptables -I SKERRY -s $private -j RETURN
done
for source; do iptables -I SKERRY -s "$source" -p tcp --dport "$port" -j RETURN; done
iptables -C INPUT -j SKERRY 2>/dev/null || iptables -I INPUT -j SKERRY

if [ -e /proc/net/if_inet6 ]; then
    close ip6tables ipv6-icmp 546
    ip6tables -C INPUT -j SKERRY 2>/dev/null || ip6tables -I INPUT -j SKERRY
fi
