import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Creates many ACLs in one JVM. Arguments: the brokers, then "USER OPERATION RESOURCE NAME" for each. */
public class Grant {
  private static String constant(String camelCase) {
    return camelCase.replaceAll("(?<=.)([A-Z])", "_$1").toUpperCase(Locale.ROOT);
  }

  public static void main(String[] args) throws Exception {
    List<AclBinding> bindings = new ArrayList<>();
    for (String grant : List.of(args).subList(1, args.length)) {
      String[] words = grant.split(" ");
      AclOperation operation = AclOperation.valueOf(constant(words[1]));
      PatternType pattern = words[3].endsWith("*") ? PatternType.PREFIXED : PatternType.LITERAL;
      bindings.add(new AclBinding(
          new ResourcePattern(ResourceType.valueOf(constant(words[2])), words[3].replace("*", ""), pattern),
          new AccessControlEntry("User:" + words[0], "*", operation, AclPermissionType.ALLOW)));
    }
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
      admin.createAcls(bindings).all().get();
      while (!admin.describeAcls(AclBindingFilter.ANY).values().get().containsAll(bindings)) {
        Thread.sleep(50);
      }
    }
  }
}
